#include "distopt/gradient_reducer.h"

#include <algorithm>

namespace braid {
namespace {

bool covers(const Reduction& reduction, const Bucket& bucket) {
  return reduction.covers(bucket.layout.parameters.front());
}

}  // namespace

// Gradients are completed from the last layer to the first. The exact order can depend on a rank's data, so
// all ranks start their buckets in one fixed order. A bucket that the model has yet to reduce must wait until
// the model has done so.
GradientReducer::GradientReducer(ParameterBuffers& buffers, GradientPlan plan, bool overlaps,
                                 const RankContext& context)
    : buffers_(buffers), plan_(std::move(plan)), context_(context) {
  for (Bucket& bucket : buffers.buckets()) {
    if (!bucket.is_trainable()) continue;
    const Reduction& mean = mean_for(bucket);
    require(
        !bucket.shards(Sharding::State) || &mean.communicator(context_.groups) == bucket.layout.shard_group,
        "a reduce-scatter needs the ranks that average {} to be those that shard it",
        bucket.layout.parameters.front()->name());
    const bool is_shared = std::ranges::any_of(plan_, [&](const Reduction& reduction) {
      return reduction.owner != Reduction::Owner::DistOpt && covers(reduction, bucket);
    });
    Entry& entry = entries_.emplace_back(Entry{&bucket, &mean, !overlaps || is_shared || mean.sparse});
    if (mean.sparse)
      entry.sparse =
          std::make_unique<SparseSum>(bucket.layout, mean.communicator(context_.groups), context_.device);
  }
  std::ranges::reverse(entries_);
  std::ranges::stable_partition(entries_, std::not_fn(&Entry::must_wait));
  buffers.on_complete_bucket([this] { start_complete_buckets(); });
}

const Reduction& GradientReducer::mean_for(const Bucket& bucket) const {
  const auto found = std::ranges::find_if(plan_, [&](const Reduction& reduction) {
    return reduction.kind == Reduction::Kind::Mean && covers(reduction, bucket);
  });
  require(found != plan_.end(), "the plan has no data reduction for {}",
          bucket.layout.parameters.front()->name());
  return *found;
}

void GradientReducer::expect(std::span<const MicroBatch> micro_batches) {
  for (Entry& entry : entries_) {
    if (entry.sparse) entry.sparse->expect(micro_batches);
  }
}

void GradientReducer::start_complete_buckets() {
  for (; started_ < entries_.size(); ++started_) {
    Entry& entry = entries_[started_];
    if (entry.must_wait || entry.bucket->completions < entry.bucket->layout.parameters.size()) return;
    start(entry);
  }
}

void GradientReducer::start(Entry& entry) {
  Bucket& bucket = *entry.bucket;
  if (bucket.shards(Sharding::Gradients)) {
    require(!bucket.gradients, "the gradient of {} was added to outside its unit",
            bucket.layout.parameters.front()->name());
  } else if (entry.sparse) {
    entry.sparse->run(bucket.gradients, entry.mean->prescale);
  } else {
    bucket.is_reducing = true;
    entry.transfer = start_sum(bucket, bucket.gradients, *entry.mean);
  }
}

// Leaves the sum over the data ranks in the owned part of `terms`.
Transfer GradientReducer::start_sum(const Bucket& bucket, const Tensor& terms, const Reduction& mean) const {
  Communicator& data_ranks = mean.communicator(context_.groups);
  context_.device.scale(terms, mean.prescale);
  return bucket.shards(Sharding::State) ? data_ranks.reduce_scatter(terms, terms.slice_rows(bucket.owned))
                                        : data_ranks.all_reduce(terms);
}

void GradientReducer::send(Bucket& bucket) {
  const Tensor terms = buffers_.whole_gradients(bucket);
  bucket.gradients = {};
  const Reduction& mean = *std::ranges::find(entries_, &bucket, &Entry::bucket)->mean;
  sent_.push_back({&bucket, terms.slice_rows(bucket.owned), start_sum(bucket, terms, mean)});
}

void GradientReducer::await_sent() {
  for (Sent& sent : sent_) {
    sent.transfer.wait();
    const Tensor& shard = sent.bucket->owned_gradients;
    context_.device.run(kernel::Add{.a = shard, .b = sent.sums, .out = shard});
  }
  sent_.clear();
}

// An exact sum may be scaled only when it is whole. Other gradients get `factor` with their mean's own scale.
void GradientReducer::finish(float factor) {
  const bool is_exact = context_.groups.is_exact();
  buffers_.require_complete_gradients();
  await_sent();
  for (; started_ < entries_.size(); ++started_) start(entries_[started_]);
  for (Entry& entry : entries_) {
    entry.transfer.wait();
    entry.bucket->is_reducing = false;
    context_.device.scale(entry.bucket->owned_gradients, entry.mean->postscale * (is_exact ? 1 : factor));
  }
  started_ = 0;
  for (const Reduction& reduction : plan_) {
    if (reduction.owner == Reduction::Owner::DistOpt && reduction.kind != Reduction::Kind::Mean)
      sum_owned(reduction);
  }
  for (const Entry& entry : entries_)
    context_.device.scale(entry.bucket->owned_gradients, is_exact ? factor : 1);
}

void GradientReducer::sum_owned(const Reduction& reduction) {
  std::vector<std::pair<Tensor, Transfer>> running;
  for (const Bucket& bucket : buffers_.buckets()) {
    if (!covers(reduction, bucket)) continue;
    context_.device.scale(bucket.owned_gradients, reduction.prescale);
    running.emplace_back(bucket.owned_gradients,
                         reduction.communicator(context_.groups).all_reduce(bucket.owned_gradients));
  }
  for (auto& [sum, transfer] : running) {
    transfer.wait();
    context_.device.scale(sum, reduction.postscale);
  }
}

}  // namespace braid
