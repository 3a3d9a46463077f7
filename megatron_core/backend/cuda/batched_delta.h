// The delta rule as products that are batched over all chunks and heads. Only the state's way from chunk to
// chunk is serial. A token's bits depend on no other segment, provided that a product's bits do not depend on
// the size of its batch.
#pragma once

#include <stdexcept>

#include "megatron_core/backend/cuda/cublas.h"
#include "megatron_core/backend/cuda/delta_items.h"

namespace braid::cuda {

inline constexpr int64_t kDeltaScratchBytes = int64_t{1} << 30;

class BatchedDelta : Pinned {
 public:
  struct NoAlgorithm : std::runtime_error {
    using std::runtime_error::runtime_error;
  };

  // `backend` copies the table of chunks to the GPU.
  BatchedDelta(Backend& backend, Queue& queue) : backend_(backend), queue_(queue) {}

  // The keys have at most StateShape::kMostKeys features. A round takes at most `bytes`, or else is one
  // chunk. The result's bits do not depend on that limit.
  void run(const kernel::DeltaRule& op, int64_t bytes = kDeltaScratchBytes);
  void run(const kernel::DeltaRuleBackward& op, int64_t bytes = kDeltaScratchBytes);

 private:
  Backend& backend_;
  Queue& queue_;
  Cublas cublas_{Cublas::Algorithms::OneForAllBatches};
};

}  // namespace braid::cuda
