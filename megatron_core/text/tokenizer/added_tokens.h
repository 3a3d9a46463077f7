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
  bool normalized = false;  // it is looked for after normalization, not before
  bool single_word = false;
  bool strips_left = false;  // it takes in the white space on that side
  bool strips_right = false;
};

class AddedTokenFinder {
 public:
  void add(AddedToken token);

  // Appends the id of each leftmost, longest match, and calls `between` with the text around them and its
  // offset.
  void split(std::string_view text, std::vector<int32_t>& ids,
             const std::function<void(std::string_view, size_t)>& between) const;

 private:
  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // longest first
};

}  // namespace braid
