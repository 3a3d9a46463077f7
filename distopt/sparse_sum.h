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
  // Leaves in `bucket` the same bits as a dense all-reduce of `prescale` times the bucket would.
  void run(const Tensor& bucket, float prescale) const;

 private:
  const Parameter& table_;
  Communicator& group_;
  Device& device_;
  // The touched rows, numbered within this rank's part of the table, and padded with -1 to the length that
  // all ranks send.
  std::vector<int32_t> rows_;
};

}  // namespace braid
