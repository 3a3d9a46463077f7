// Runs a MatrixRule on whole logical matrices, however tensor, expert and data ranks divide them. Each matrix
// is brought together on one rank, and its step travels back the same way.
#pragma once

#include "distopt/moments.h"

namespace braid {

// A bucket of matrices, with the update and the moment of the part that this rank owns.
struct MatrixBucket {
  const Bucket* bucket = nullptr;
  kernel::Update update;
  const Moments* moments = nullptr;
  RandomKey rounding_key;
};

// The matrices also travel in the type of `arithmetic`.
void update_whole_matrices(const std::vector<MatrixBucket>& buckets, const MatrixRule& rule,
                           MatrixArithmetic arithmetic, const RankContext& context);

}  // namespace braid
