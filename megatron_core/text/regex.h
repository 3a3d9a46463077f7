// The regular expressions of tokenizer and adapter files, run by PCRE2.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace braid {

class Regex {
 public:
  explicit Regex(std::string_view pattern);
  // The pattern that matches exactly this text.
  static std::string escaped(std::string_view text);

  bool is_found_in(std::string_view text) const;
  // Calls `piece` with each match and each stretch between matches, in order, leaving out empty ones.
  void split(std::string_view text, const std::function<void(std::string_view, bool is_match)>& piece) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace braid
