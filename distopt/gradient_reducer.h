// Runs the entries of the gradient plan that the optimizer owns.
#pragma once

#include <span>

#include "distopt/parameter_buffers.h"
#include "distopt/sparse_sum.h"
#include "parallel/gradient_plan.h"

namespace braid {

// The data reduction goes first, so that the tensor and tied sums move only what a rank owns. Sums commute,
// and the ranks of a tensor or embedding group own the same elements of the buckets that they sum.
class GradientReducer : Pinned {
 public:
  // With `overlaps`, a bucket's data reduction starts as soon as its gradients are complete.
  GradientReducer(ParameterBuffers& buffers, GradientPlan plan, bool overlaps, const RankContext& context);

  // Tells the sparse sums which micro-batches the step has. Call before the step's first pass.
  void expect(std::span<const MicroBatch> micro_batches);

  // Starts to reduce the temporary whole gradients of a bucket that shards its gradients. `await_sent` adds
  // the sums to this rank's shard.
  void send(Bucket& bucket);
  void await_sent();

  // Completes all reductions. Afterwards the part of each gradient that this rank owns is final, and has been
  // multiplied by `factor`.
  void finish(float factor);

 private:
  struct Entry {
    Bucket* bucket = nullptr;
    const Reduction* mean = nullptr;
    bool must_wait = false;  // the reduction may not start until the schedule has ended
    std::unique_ptr<SparseSum> sparse;
    Transfer transfer{nullptr};
  };
  struct Sent {
    Bucket* bucket;
    Tensor sums;
    Transfer transfer;
  };

  const Reduction& mean_for(const Bucket& bucket) const;
  void start_complete_buckets();
  void start(Entry& entry);
  Transfer start_sum(const Bucket& bucket, const Tensor& terms, const Reduction& mean) const;
  void sum_owned(const Reduction& reduction);

  ParameterBuffers& buffers_;
  GradientPlan plan_;
  RankContext context_;
  std::vector<Entry> entries_;  // in the order in which every data rank starts them
  size_t started_ = 0;
  std::vector<Sent> sent_;
};

}  // namespace braid
