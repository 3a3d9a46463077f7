#include "megatron_core/data/records/cell_structure.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "megatron_core/support/text.h"

namespace braid {
namespace {

// Spells a Python literal as JSON, token by token. The JSON parser then judges how the tokens are arranged.
class PythonLiteral {
 public:
  explicit PythonLiteral(std::string_view text) : rest_(text) {}

  std::optional<std::string> as_json() && {
    while (!(rest_ = trim(rest_)).empty()) {
      if (!take_token()) return std::nullopt;
    }
    return std::move(json_);
  }

 private:
  bool skip(std::string_view start) {
    const bool found = rest_.starts_with(start);
    if (found) rest_.remove_prefix(start.size());
    return found;
  }

  // Commas are written here and not copied, since NumPy leaves them out and Python allows a last one.
  void begin_value(std::string_view start) {
    if (!json_.empty() && std::string_view("[{:").find(json_.back()) == std::string_view::npos) json_ += ',';
    json_ += start;
  }

  bool take_token() {
    if (skip("array(")) {
      open_.push_back('a');
      return true;
    }
    if (!open_.empty() && open_.back() == 'a' && (rest_.starts_with("dtype=") || rest_.starts_with(')'))) {
      rest_.remove_prefix(std::min(rest_.find(')'), rest_.size()));
      open_.pop_back();
      return skip(")");
    }
    const char letter = rest_.front();
    if (letter == '\'' || letter == '"') return take_string();
    if (std::string_view("[({])},:").find(letter) == std::string_view::npos) return take_word();
    rest_.remove_prefix(1);
    if (letter == '[' || letter == '(' || letter == '{') {
      open_.push_back(letter);
      begin_value(letter == '{' ? "{" : "[");
    } else if (letter == ':') {
      json_ += ':';
    } else if (letter != ',') {
      if (open_.empty() || open_.back() != (letter == ']' ? '[' : letter == ')' ? '(' : '{')) return false;
      open_.pop_back();
      json_ += letter == '}' ? '}' : ']';
    }
    return true;
  }

  bool take_word() {
    std::string word(rest_.substr(0, rest_.find_first_of(" \t\n,:])}")));
    rest_.remove_prefix(word.size());
    if (word.ends_with('.')) word += '0';  // NumPy's "1."
    if (word == "None" || word == "nan") {
      begin_value("null");
    } else if (word == "True" || word == "False" || parse_number(word)) {
      begin_value(lowercase(word));
    } else {
      return false;
    }
    return true;
  }

  bool take_string() {
    const std::string quote(1, rest_.front());
    skip(quote);
    begin_value("\"");
    while (!skip(quote)) {
      if (rest_.empty()) return false;
      if (skip("\\")) {
        if (!take_escape()) return false;
        continue;
      }
      const auto byte = static_cast<unsigned char>(rest_.front());
      byte < ' ' || byte == '"' ? write_escaped(byte) : json_.push_back(rest_.front());
      rest_.remove_prefix(1);
    }
    json_ += '"';
    return true;
  }

  bool take_escape() {
    for (const auto& [name, meaning] :
         {std::pair{"n", '\n'}, {"t", '\t'}, {"r", '\r'}, {"\\", '\\'}, {"'", '\''}, {"\"", '"'}}) {
      if (!skip(name)) continue;
      write_escaped(meaning);
      return true;
    }
    const size_t digits = skip("x") ? 2 : skip("u") ? 4 : skip("U") ? 8 : 0;
    uint32_t code = 0;
    if (digits == 0 || rest_.size() < digits ||
        std::from_chars(rest_.data(), rest_.data() + digits, code, 16).ptr != rest_.data() + digits ||
        code > 0x10FFFF)
      return false;
    rest_.remove_prefix(digits);
    if (code > 0xFFFF) write_escaped(0xD800 + ((code - 0x10000) >> 10));
    write_escaped(code > 0xFFFF ? 0xDC00 + (code & 0x3FF) : code);
    return true;
  }

  void write_escaped(uint32_t unit) { json_ += fmt::format("\\u{:04x}", unit); }

  std::string_view rest_;
  std::string json_;
  std::string open_;  // the brackets that are open, with 'a' for NumPy's "array("
};

}  // namespace

std::optional<OrderedJson> structure_in(std::string_view text) {
  text = trim(text);
  if (!text.starts_with('[') && !text.starts_with('{')) return std::nullopt;
  if (Json::accept(text)) return parse_ordered_json(text, "a cell");
  const std::optional<std::string> json = PythonLiteral(text).as_json();
  if (!json || !Json::accept(*json)) return std::nullopt;
  return parse_ordered_json(*json, "a cell");
}

}  // namespace braid
