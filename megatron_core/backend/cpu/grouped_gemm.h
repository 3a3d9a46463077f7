// A grouped product as one ordinary product for each group that has rows. No other group's matrix is read.
#pragma once

#include "megatron_core/backend/cpu/gemm.h"

namespace braid::cpu {

// The rows of one group, by the `offsets` of a grouped operation.
inline Range rows_of_group(const Tensor& offsets, int64_t group) {
  return {*offsets.row<int32_t>(group), *offsets.row<int32_t>(group + 1)};
}

class GroupedGemm {
 public:
  GroupedGemm(Team& team, Gemm& gemm) : team_(team), gemm_(gemm) {}

  void run(const kernel::GroupedGemm& op);

 private:
  // The `grid` of a `product` may be absent.
  void multiply(const kernel::LeafGemm& product);
  void multiply_rows(const kernel::GroupedGemm& op, int64_t group, Range rows);
  void multiply_converted(const kernel::LeafGemm& whole, std::span<const kernel::EncodedBand> encoded);

  Team& team_;
  Gemm& gemm_;
  Scratch converted_;
};

}  // namespace braid::cpu
