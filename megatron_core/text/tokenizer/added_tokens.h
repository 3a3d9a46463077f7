// Tokens that are found in text as they stand, before the vocabulary sees the rest.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "megatron_core/support/range.h"

namespace braid {

struct AddedToken {
  int32_t id = 0;
  std::string text;
  bool special = false;
  bool normalized = false;  // the token is looked for after normalization, not before
  bool single_word = false;
  bool strips_left = false;  // the token takes in the white space on its left
  bool strips_right = false;
  bool is_read = true;  // else the token's text is ordinary text, as under split_special_tokens
};

class AddedTokenFinder {
 public:
  void add(AddedToken token);

  // Appends the id of each leftmost, longest match. Calls `between` with each stretch of text outside the
  // matches, and with the stretch's offset.
  void split(std::string_view text, std::vector<int32_t>& ids,
             const std::function<void(std::string_view, size_t)>& between) const;

 private:
  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // longest first
  bool has_tokens_ = false;
};

}  // namespace braid
