#include "megatron_core/text/jinja/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"

namespace braid::jinja {
namespace {

using Kind = Token::Kind;
constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kSpace = " \t\r\n";
constexpr size_t kLongestSource = 1 << 20;
constexpr int kMostConstructs = 1000;

class Lexer {
 public:
  explicit Lexer(std::string_view source)
      : source_(source.substr(0, source.size() - (source.ends_with('\n') ? 1 : 0))), rest_(source_) {
    while (read_text()) read_tag();
    tokens.emplace_back();
  }

  std::vector<Token> tokens;

 private:
  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // Returns whether a tag follows.
  bool read_text() {
    size_t open = rest_.find('{');
    while (open != kNone && rest_.substr(open + 1, 1).find_first_of("{%#") == kNone)
      open = rest_.find('{', open + 1);
    std::string_view text = take(open);
    if (rest_.substr(std::min<size_t>(2, rest_.size())).starts_with('-')) {
      text = text.substr(0, text.find_last_not_of(kSpace) + 1);
    } else if (!rest_.empty() && !rest_.starts_with("{{") && !rest_.substr(2).starts_with('+')) {
      const std::string_view before = source_.substr(0, source_.size() - rest_.size());
      const size_t indent = before.size() - (before.find_last_not_of(" \t") + 1);
      if (indent == before.size() || before[before.size() - indent - 1] == '\n')
        text.remove_suffix(std::min(indent, text.size()));
    }
    if (!text.empty()) tokens.push_back({Kind::Text, std::string(text)});
    return !rest_.empty();
  }

  void read_tag() {
    const std::string opener(take(2));
    const std::string closer = (opener == "{{" ? "}" : opener.substr(1)) + "}";
    if (rest_.starts_with('-') || rest_.starts_with('+')) take(1);
    if (opener == "{#") {
      const size_t end = rest_.find(closer);
      take(end != kNone && end > 0 && rest_[end - 1] == '-' ? end - 1 : end);
    } else {
      tokens.push_back({Kind::Symbol, opener});
      read_code(closer);
      tokens.push_back({Kind::Symbol, closer});
    }
    if (rest_.empty()) refuse("a '{}' is never closed", opener);
    const bool trims = rest_.starts_with('-');
    const bool keeps = rest_.starts_with('+');
    take(trims || keeps ? 3 : 2);
    if (trims) take(rest_.find_first_not_of(kSpace));
    if (opener != "{{" && !keeps && rest_.starts_with('\n')) take(1);
  }

  void read_code(const std::string& closer) {
    for (int braces = 0;;) {
      take(rest_.find_first_not_of(kSpace));
      const bool has_sign = rest_.starts_with('-') || (rest_.starts_with('+') && closer == "%}");
      if (rest_.empty() || (braces == 0 && rest_.substr(has_sign ? 1 : 0).starts_with(closer))) return;
      braces += rest_.starts_with('{') ? 1 : rest_.starts_with('}') ? -1 : 0;
      tokens.push_back(read_token());
    }
  }

  Token read_token() {
    if (rest_.starts_with('"') || rest_.starts_with('\'')) return {Kind::String, read_string()};
    if (is_digit_at(0)) return {Kind::Number, std::string(take(number_length()))};
    const auto in_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    if (const auto length = std::ranges::find_if_not(rest_, in_word) - rest_.begin(); length > 0)
      return {Kind::Name, std::string(take(length))};
    const std::string_view two = rest_.substr(0, 2);
    const bool is_pair =
        two == "==" || two == "!=" || two == "<=" || two == ">=" || two == "//" || two == "**";
    return {Kind::Symbol, std::string(take(is_pair ? 2 : 1))};
  }

  bool is_digit_at(size_t at) const { return at < rest_.size() && rest_[at] >= '0' && rest_[at] <= '9'; }

  // After a dot, as in `pairs.0.1`, a number has no fraction.
  size_t number_length() const {
    const auto digits_from = [&](size_t at) {
      return std::min(rest_.find_first_not_of("0123456789_", at), rest_.size());
    };
    const auto has_at = [&](size_t at, std::string_view letters) {
      return rest_.substr(at, 1).find_first_of(letters) == 0;
    };
    size_t end = digits_from(0);
    if (tokens.back().kind == Kind::Symbol && tokens.back().text == ".") return end;
    if (has_at(end, ".") && is_digit_at(end + 1)) end = digits_from(end + 1);
    if (!has_at(end, "eE")) return end;
    const size_t exponent = end + (has_at(end + 1, "+-") ? 2 : 1);
    return is_digit_at(exponent) ? digits_from(exponent) : end;
  }

  std::string read_string() {
    const std::string_view quote = take(1);
    std::string text;
    for (std::string_view letter = take(1); letter != quote; letter = take(1)) {
      if (letter.empty()) refuse("a string is never closed");
      text += letter == "\\" ? read_escape() : std::string(letter);
    }
    return text;
  }

  std::string read_escape() {
    const std::string_view letter = take(1);
    if (letter == "x" || letter == "u" || letter == "U") {
      const std::string_view digits = take(letter == "x" ? 2 : letter == "u" ? 4 : 8);
      uint32_t code = 0;
      std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
      if (std::string text = to_utf8(code); code != 0 && !text.empty() && is_utf8(text)) return text;
      refuse("the escape \\{}{} is not a character", letter, digits);
    }
    if (letter == "\n") return "";
    const size_t known = letter.empty() ? kNone : std::string_view("ntrabfv\\'\"").find(letter);
    return known == kNone ? "\\" + std::string(letter) : std::string(1, "\n\t\r\a\b\f\v\\'\""[known]);
  }

  std::string_view source_, rest_;
};

}  // namespace

Tokens::Tokens(std::string_view source) {
  if (source.size() > kLongestSource) refuse("it is longer than {} MB", kLongestSource >> 20);
  tokens_ = Lexer(replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n")).tokens;
}

bool Tokens::at(std::string_view text, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Kind::Name || token.kind == Kind::Symbol) && token.text == text;
}

Token Tokens::take() {
  Token token = peek();
  ++next_;
  return token;
}

bool Tokens::skip(std::string_view text) {
  const bool found = at(text);
  if (found) ++next_;
  return found;
}

void Tokens::expect(std::string_view text) {
  if (!skip(text)) refuse("braid expects '{}' where it has '{}'", text, peek().text);
}

std::string Tokens::take_name() {
  if (peek().kind != Kind::Name) refuse("braid expects a name where it has '{}'", peek().text);
  return take().text;
}

void Tokens::take_items(std::string_view closer, const std::function<void()>& take_item) {
  while (!skip(closer)) {
    take_item();
    if (!at(closer)) expect(",");
  }
}

void Tokens::count_construct() {
  if (++constructs_ > kMostConstructs) refuse("a tag has more than {} parts or levels", kMostConstructs);
}

}  // namespace braid::jinja
