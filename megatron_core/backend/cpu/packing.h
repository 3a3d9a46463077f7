// The operands of braid's own GEMM, converted to the words and the order that its kernel reads.
#pragma once

#include "megatron_core/backend/cpu/team.h"

namespace braid::cpu {

inline constexpr int64_t kWidestPanel = 32;

// The fastest terms that these kernels have for operands of this type, within this precision.
Terms terms_for(const VectorKernels& kernels, DType dtype, MatmulPrecision precision);

// A stretch of the summed axis that is packed and multiplied at once. It is made of runs, each of which
// begins a word of its own. A run of integers has one scale, and a run of an exact sum is one leaf.
struct DepthBlock {
  Terms terms;
  std::vector<Range> runs;
  std::vector<int64_t> step_ends;  // where each run ends among the block's words

  int64_t steps() const { return step_ends.back(); }
};

// Cuts the summed axis into blocks of about `most_steps` words at most. Short leaves share a block, and a
// long leaf is cut into runs by its length alone.
std::vector<DepthBlock> cut_depth(Terms terms, std::span<const int64_t> leaf_ends, int64_t most_steps);

// An operand as lines along the summed axis: the rows of `a`, or the columns of `b`.
struct Lines {
  Strided values;
  bool are_columns;
  bool keep_sums = false;  // as in kernel::Gemm

  // The operand from this line on, and from this depth on.
  Lines from(int64_t line, int64_t depth = 0) const {
    return {are_columns ? values.from(depth, line) : values.from(line, depth), are_columns, keep_sums};
  }
};

// Some of the lines of a product's `b`, whose values are valid within `depth`. An encoded `b` is expanded
// into the worker's last scratch memory.
Lines lines_of_b(const Worker& worker, const kernel::Gemm& op, Range lines, Range depth);

// Returns `count` lines as rows of words: the operand's own memory, or else the worker's scratch memory of
// that number. Both functions overwrite scratch memory 0.
Strided pack_rows(const Worker& worker, Lines lines, int64_t count, const DepthBlock& depth, int scratch);
void pack_panels(const Worker& worker, Lines lines, int64_t count, const DepthBlock& depth, Panels panels);

}  // namespace braid::cpu
