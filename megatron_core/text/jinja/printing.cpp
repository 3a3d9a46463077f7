#include "megatron_core/text/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/support/error.h"
#include "megatron_core/support/unicode.h"
#include "megatron_core/text/jinja/operators.h"

namespace braid::jinja {
namespace {

std::string number_text(const Value& value) {
  if (value.is_integer()) return std::to_string(value.integer());
  const std::string text = fmt::format("{}", value.number());
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// The letter that follows a backslash to stand for `code`, if `code` is among `escaped`.
std::optional<std::string> short_escape(char32_t code, std::string_view escaped, std::string_view letters) {
  const size_t known = code < 0x80 ? escaped.find(static_cast<char>(code)) : std::string_view::npos;
  return known == std::string_view::npos ? std::nullopt : std::optional(std::string{'\\', letters[known]});
}

void write_python_string(const Text& text, Text& output) {
  const bool has_only_apostrophes =
      text.chars.find('\'') != std::string::npos && text.chars.find('"') == std::string::npos;
  const std::string quote = has_only_apostrophes ? "\"" : "'";
  const std::string escaped = "\n\r\t\\" + quote, letters = "nrt\\" + quote;
  output.append(quote);
  output.append(text.changed([&](char32_t code) {
    if (const auto escape = short_escape(code, escaped, letters)) return *escape;
    if (is_printable(code)) return to_utf8(code);
    const uint32_t number = code;
    return number < 0x100     ? fmt::format("\\x{:02x}", number)
           : number < 0x10000 ? fmt::format("\\u{:04x}", number)
                              : fmt::format("\\U{:08x}", number);
  }));
  output.append(quote);
}

// Python's repr.
void write_python(const Value& value, Text& output) {
  if (const Text* text = value.as_text()) {
    write_python_string(*text, output);
  } else if (const List* list = value.as_list()) {
    if (list->kind == Sequence::Generator) refuse("it prints the result of a filter that needs '| list'");
    output.append(list->kind == Sequence::Tuple ? "(" : "[");
    for (const Value& item : list->items) {
      if (&item != list->items.data()) output.append(", ");
      write_python(item, output);
    }
    output.append(list->kind == Sequence::List ? "]" : list->items.size() == 1 ? ",)" : ")");
  } else if (const Map* map = value.as_map()) {
    output.append("{");
    for (const auto& entry : map->entries) {
      if (&entry != map->entries.data()) output.append(", ");
      write_python(entry.first, output);
      output.append(": ");
      write_python(entry.second, output);
    }
    output.append("}");
  } else if (value.is_boolean()) {
    output.append(value.is_true() ? "True" : "False");
  } else if (value.is_number()) {
    output.append(number_text(value));
  } else if (value.is_given()) {
    value.refuse_as("something to print");
  } else {
    output.append(value.is_none() ? "None" : "Undefined");
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value) {
    if (const Text* text = value.as_text()) {
      write_string(*text);
    } else if (const List* list = value.as_list()) {
      write_all("[", "]", list->items, [&](const Value& item) { write(item); });
    } else if (const Map* map = value.as_map()) {
      auto entries = map->entries;
      if (style_.sorts_keys) std::ranges::stable_sort(entries, is_less, &std::pair<Value, Value>::first);
      write_all("{", "}", entries, [&](const auto& entry) {
        write_string(entry.first.as_text() != nullptr ? entry.first.text() : to_json(entry.first));
        output.append(style_.after_key);
        write(entry.second);
      });
    } else if (value.is_boolean()) {
      output.append(value.is_true() ? "true" : "false");
    } else if (value.is_number() && std::isfinite(value.number())) {
      output.append(number_text(value));
    } else if (value.is_none()) {
      output.append("null");
    } else {
      value.refuse_as("something to write as JSON");
    }
  }

  Text output;

 private:
  void write_string(const Text& text) {
    output.append("\"");
    output.append(text.changed([&](char32_t code) {
      if (const auto escape = short_escape(code, "\n\r\t\b\f\\\"", "nrtbf\\\"")) return *escape;
      const uint32_t number = code;
      if (number >= ' ' && (number < 0x7f || !style_.ascii_only)) return to_utf8(code);
      if (number < 0x10000) return fmt::format("\\u{:04x}", number);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (number >> 10),
                         0xdc00 + (number & 0x3ff));  // surrogates
    }));
    output.append("\"");
  }

  template <class Item, class WriteItem>
  void write_all(const char* opener, const char* closer, const std::vector<Item>& items,
                 const WriteItem& write_item) {
    output.append(opener);
    ++level_;
    for (const Item& item : items) {
      if (&item != items.data()) output.append(style_.between_items);
      start_line();
      write_item(item);
    }
    --level_;
    if (!items.empty()) start_line();
    output.append(closer);
  }

  void start_line() {
    if (!style_.indent) return;
    output.append("\n");
    for (int i = 0; i < level_; ++i) output.append(*style_.indent);
  }

  const JsonStyle& style_;
  int level_ = 0;
};

}  // namespace

Text to_text(const Value& value) {
  if (const Text* text = value.as_text()) return *text;
  Text output;
  if (value.is_defined()) write_python(value, output);
  return output;
}

Text to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return std::move(writer.output);
}

Text escape_html(const Text& text) {
  if (text.is_markup) return text;
  Text escaped = text.changed([](char32_t code) -> std::string {
    switch (code) {
      case '&': return "&amp;";
      case '<': return "&lt;";
      case '>': return "&gt;";
      case '\'': return "&#39;";
      case '"': return "&#34;";
      default: return to_utf8(code);
    }
  });
  escaped.is_markup = true;
  return escaped;
}

}  // namespace braid::jinja
