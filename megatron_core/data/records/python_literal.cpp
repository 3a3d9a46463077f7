#include "megatron_core/data/records/python_literal.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "megatron_core/io/json.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"

namespace braid {
namespace {

class LiteralTranslator {
 public:
  explicit LiteralTranslator(std::string_view text) : rest_(text) {}

  std::optional<std::string> translate() && {
    while (!(rest_ = trim(rest_)).empty()) {
      if (!take_token()) return std::nullopt;
    }
    return std::move(json_);
  }

 private:
  // Python's commas are dropped, and one is written between any two values.
  void begin_value() {
    if (!json_.empty() && std::string_view("[{:").find(json_.back()) == std::string_view::npos) json_ += ',';
  }

  bool take_token() {
    const char first = rest_.front();
    if (first == '\'' || first == '"') return take_string();
    if (std::string_view("[]{}():,").find(first) == std::string_view::npos) return take_word();
    rest_.remove_prefix(1);
    if (first == '[' || first == '{' || first == '(') begin_value();
    if (first == '(') is_array_call_.push_back(false);
    if (first == ')') {
      if (is_array_call_.empty()) return false;
      if (!is_array_call_.back()) json_ += ']';
      is_array_call_.pop_back();
    } else if (first != ',') {
      json_ += first == '(' ? '[' : first;
    }
    return true;
  }

  bool take_word() {
    static const std::map<std::string_view, std::string_view> kWords{
        {"None", "null"}, {"nan", "null"}, {"True", "true"}, {"False", "false"}};
    const std::string_view word = rest_.substr(0, rest_.find_first_of("[]{}():, \n'\""));
    rest_.remove_prefix(word.size());
    if (word == "array" && rest_.starts_with('(')) {
      rest_.remove_prefix(1);
      is_array_call_.push_back(true);
      return true;
    }
    if (word.starts_with("dtype=")) {
      rest_.remove_prefix(std::min(rest_.find(')'), rest_.size()));
      return true;
    }
    begin_value();
    json_ += kWords.contains(word) ? kWords.at(word) : word;
    if (word.ends_with('.')) json_ += '0';  // numpy prints 1.0 as "1."
    return kWords.contains(word) || parse_number(word);
  }

  bool take_string() {
    const char quote = rest_.front();
    std::string text;
    for (rest_.remove_prefix(1); !rest_.starts_with(quote);) {
      if (rest_.size() < 2) return false;
      const char letter = rest_.front();
      rest_.remove_prefix(1);
      if (letter != '\\') {
        text += letter;
      } else if (!take_escape(text)) {
        return false;
      }
    }
    rest_.remove_prefix(1);
    if (!is_utf8(text)) return false;
    begin_value();
    json_ += Json(text).dump();
    return true;
  }

  // The escapes that Python's repr writes.
  bool take_escape(std::string& text) {
    const char letter = rest_.front();
    rest_.remove_prefix(1);
    if (const size_t place = std::string_view("nrt\\'\"").find(letter); place != std::string_view::npos) {
      text += "\n\r\t\\'\""[place];
      return true;
    }
    const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (digits == 0 || rest_.size() < digits) return false;
    uint32_t code = 0;
    const char* end = rest_.data() + digits;
    if (std::from_chars(end - digits, end, code, 16).ptr != end || code > 0x10ffff) return false;
    rest_.remove_prefix(digits);
    text += to_utf8(code);
    return true;
  }

  std::string_view rest_;
  std::string json_;
  std::vector<bool> is_array_call_;  // for each open parenthesis: numpy's array(...), or else a tuple
};

}  // namespace

std::optional<std::string> python_literal_as_json(std::string_view text) {
  return LiteralTranslator(text).translate();
}

}  // namespace braid
