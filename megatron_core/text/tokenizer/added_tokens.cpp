#include "megatron_core/text/tokenizer/added_tokens.h"

#include <algorithm>

#include "megatron_core/support/unicode.h"

namespace braid {

void AddedTokenFinder::add(AddedToken token) {
  has_tokens_ = true;
  if (token.text.empty() || !token.is_read) return;
  auto& tokens = by_first_byte_[static_cast<unsigned char>(token.text.front())];
  const auto shorter = std::ranges::partition_point(
      tokens, [&](const AddedToken& other) { return other.text.size() >= token.text.size(); });
  tokens.insert(shorter, std::move(token));
}

void AddedTokenFinder::split(std::string_view text, std::vector<int32_t>& ids,
                             const std::function<void(std::string_view, size_t)>& between) const {
  size_t done = 0;
  for (size_t at = 0; has_tokens_ && at < text.size();) {
    const auto& candidates = by_first_byte_[static_cast<unsigned char>(text[at])];
    const auto token = std::ranges::find_if(
        candidates, [&](const AddedToken& other) { return text.substr(at).starts_with(other.text); });
    if (token == candidates.end()) {
      ++at;
      continue;
    }
    size_t begin = at;
    at += token->text.size();
    size_t end = at;
    const auto before = [&] { return last_character(text.substr(0, begin)); };
    const auto after = [&] { return first_character(text.substr(end)); };
    if (token->single_word && (is_word_character(before().code) || is_word_character(after().code))) continue;
    while (token->strips_left && begin > done && is_white_space(before().code)) begin -= before().size;
    while (token->strips_right && is_white_space(after().code)) end += after().size;
    if (begin > done) between(text.substr(done, begin - done), done);
    ids.push_back(token->id);
    done = end;
  }
  if (done < text.size()) between(text.substr(done), done);
}

}  // namespace braid
