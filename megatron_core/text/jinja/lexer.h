// Cuts a Jinja template into tokens. White space is trimmed as in transformers, which sets
// trim_blocks and lstrip_blocks.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace braid::jinja {

struct Token {
  // A tag's brackets are symbols: "{{", "}}", "{%", "%}".
  enum class Kind { Text, Name, String, Number, Symbol, End };

  Kind kind = Kind::End;
  std::string text;
};

class Tokens {
 public:
  explicit Tokens(std::string_view source);

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  // Whether the token `ahead` places on is the name or symbol `text`.
  bool at(std::string_view text, size_t ahead = 0) const;
  Token take();
  bool skip(std::string_view text);
  void expect(std::string_view text);
  std::string take_name();
  // Calls `take_item` for each of the comma-separated items up to `closer`.
  void take_items(std::string_view closer, const std::function<void()>& take_item);

  // Parsers call this for each construct. The count bounds how deeply parsing, and then
  // rendering, can recurse.
  void count_construct();
  // The count starts afresh for each tag, from the tag's depth among blocks.
  void restart_count(int depth) { constructs_ = depth; }

 private:
  std::vector<Token> tokens_;
  size_t next_ = 0;
  int constructs_ = 0;
};

}  // namespace braid::jinja
