// A checkpoint's index, which says in which parts each stretch of a tensor lies. With it a rank opens only
// the parts that it needs.
#pragma once

#include <set>

#include "megatron_core/io/file.h"
#include "megatron_core/module/parameter.h"

namespace braid::checkpoint {

inline constexpr const char* kIndexFile = "blocks.bin";

// The index's entry for a block of masters. The same part has that block of the optimizer's other state.
std::string index_entry(const Piece& block, int part);
// The file's contents, from all its entries, joined in any order.
std::string index_of(std::string_view entries);

// A search reads a few pages of the file, however many parts there are.
class BlockIndex {
 public:
  explicit BlockIndex(const std::string& path) : file_(path) {}

  std::set<int> parts_with(const Piece& piece) const;

 private:
  MappedFile file_;
};

}  // namespace braid::checkpoint
