// The sum of an embedding's gradient over the data ranks, sent as row numbers and rows.
#pragma once

#include <span>

#include "distopt/buckets.h"
#include "megatron_core/autograd/micro_batch.h"
#include "parallel/rank_context.h"

namespace braid {

class SparseSum {
 public:
  // The bucket holds one table, or this tensor rank's rows of it.
  SparseSum(const BucketLayout& bucket, Communicator& group, Device& device);

  // Finds the rows that the batches touch, and agrees with the other data ranks on how many to send.
  void expect(std::span<const MicroBatch> micro_batches);
  // Leaves what an all-reduce of `prescale` times the bucket would, to the bit.
  void run(const Tensor& bucket, float prescale) const;

 private:
  const Parameter& table_;
  Communicator& group_;
  Device& device_;
  std::vector<int32_t> rows_;  // among this rank's; then -1, up to the length that all ranks send
};

}  // namespace braid
