#include "distopt/optimizer.h"

#include <algorithm>

#include "distopt/distributed_optimizer.h"
#include "distopt/replicated_optimizer.h"

namespace braid {

Optimizer::Optimizer(const OptimizerSetup& setup, Share owned)
    : plan_(setup.plan),
      config_(setup.config),
      context_(setup.context),
      buffers_(setup.parameters, context_.device, data_group().size()) {
  for (const Bucket& bucket : buffers_.buckets()) {
    const Range range = even_part(bucket.layout.size, owned.count, owned.index);
    const Tensor weights = bucket.weights.slice_rows(range);
    shards_.push_back({.bucket = bucket,
                       .range = range,
                       .weights = weights,
                       .gradients = bucket.gradients.slice_rows(range),
                       .masters = context_.device.cast(weights, DType::Float32),
                       .rule = UpdateRule(config_, context_.device, range.size())});
  }
}

void Optimizer::load(const WeightSource& source) {
  Device& device = context_.device;
  const auto load_weight = [&](const Parameter& parameter) {
    const Tensor values = device.upload(read_share(source, parameter), parameter.columns());
    device.run(op::Copy{.in = values, .out = *Lease(parameter, ParameterStore::Part::Weight)});
    return values.flat();
  };
  for (const Parameter* parameter : buffers_.frozen()) load_weight(*parameter);
  for (const Shard& shard : shards_) {
    const BucketLayout& layout = shard.bucket.layout;
    for (size_t i = 0; i < layout.parameters.size(); ++i) {
      const Tensor values = load_weight(*layout.parameters[i]);
      const Range place = layout.places[i];
      const Range common{std::max(place.begin, shard.range.begin), std::min(place.end, shard.range.end)};
      if (common.size() <= 0) continue;
      device.run(op::Copy{.in = values.slice_rows(common.shifted(-place.begin)),
                          .out = shard.masters.slice_rows(common.shifted(-shard.range.begin))});
    }
  }
}

// The data reduction goes first, so that the others move only what this rank owns. Sums commute, and the
// ranks of a tensor or embedding group own the same elements of those buckets.
void Optimizer::reduce_gradients() {
  buffers_.require_complete_gradients();
  for (const auto group : {Reduction::Group::Data, Reduction::Group::Tensor, Reduction::Group::Embedding}) {
    for (const Reduction& reduction : plan_) {
      if (reduction.owner == Reduction::Owner::DistOpt && reduction.group == group) run(reduction);
    }
  }
}

void Optimizer::run(const Reduction& reduction) {
  const bool over_data = reduction.group == Reduction::Group::Data;
  std::vector<std::pair<Tensor, Transfer>> running;
  for (const Shard& shard : shards_) {
    if (!reduction.covers(shard.bucket.layout.parameters.front())) continue;
    const Tensor& terms = over_data ? shard.bucket.gradients : shard.gradients;
    context_.device.scale(terms, reduction.prescale);
    running.emplace_back(shard.gradients, over_data
                                              ? sum_over_data_ranks(terms, shard.gradients)
                                              : reduction.communicator(context_.groups).all_reduce(terms));
  }
  for (auto& [sum, transfer] : running) {
    transfer.wait();
    context_.device.scale(sum, reduction.postscale);
  }
}

// Each data rank takes its equal part of a bucket, which it owns under either optimizer.
void Optimizer::measure_gradients(const Tensor& squared_norm) {
  const auto add_squares = [&](bool primary) {
    for (const Bucket& bucket : buffers_.buckets()) {
      if (context_.groups.is_primary_for(bucket.layout.traits()) != primary) continue;
      const Range part = even_part(bucket.layout.size, data_group().size(), data_group().rank());
      context_.device.run(op::SumOfSquares{.in = bucket.gradients.slice_rows(part), .sum = squared_norm});
    }
  };
  context_.device.run(op::Fill{.out = squared_norm});
  // A replica counts zero times, which still spoils the norm if that replica alone is not finite.
  add_squares(false);
  context_.device.scale(squared_norm, 0);
  add_squares(true);
  context_.groups.world().all_reduce(squared_norm).wait();
}

void Optimizer::update(const Tensor& squared_norm, double learning_rate) {
  ++updates_;
  std::vector<Transfer> transfers;
  for (const Shard& shard : shards_) {
    const bool decayed = shard.bucket.layout.traits().decayed || config_.decay_norms_and_biases;
    shard.rule.apply({.master = shard.masters,
                      .gradient = shard.gradients,
                      .rounded = shard.weights.dtype() == DType::Float32 ? Tensor() : shard.weights,
                      .squared_norm = squared_norm,
                      .max_norm = config_.max_gradient_norm,
                      .learning_rate = static_cast<float>(learning_rate),
                      .weight_decay = decayed ? config_.weight_decay : 0},
                     updates_);
    transfers.push_back(gather(shard.weights, shard.bucket.weights));
  }
  for (Transfer& transfer : transfers) transfer.wait();
}

void Optimizer::write_weights(TensorSink& sink) {
  for (const Parameter* parameter : buffers_.frozen()) {
    write(sink, *parameter, *Lease(*parameter, ParameterStore::Part::Weight));
  }
  write_trainable_weights(sink);
}

void Optimizer::write_trainable_weights(TensorSink& sink) { write(sink, &Shard::masters); }

void Optimizer::write_gradients(TensorSink& sink) { write(sink, &Shard::gradients); }

void Optimizer::write(TensorSink& sink, Tensor Shard::* values) {
  for (const Shard& shard : shards_) {
    const BucketLayout& layout = shard.bucket.layout;
    const Tensor whole = context_.device.empty(DType::Float32, layout.size);
    gather(shard.*values, whole).wait();
    for (size_t i = 0; i < layout.parameters.size(); ++i) {
      write(sink, *layout.parameters[i], whole.slice_rows(layout.places[i]));
    }
  }
}

void Optimizer::write(TensorSink& sink, const Parameter& parameter, const Tensor& values) const {
  if (data_group().rank() != 0 || !context_.groups.is_primary_for(parameter.spec())) return;
  write_share(sink, parameter, context_.device.download(values));
}

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSetup& setup) {
  if (setup.config.is_distributed()) return std::make_unique<DistributedOptimizer>(setup);
  return std::make_unique<ReplicatedOptimizer>(setup);
}

}  // namespace braid
