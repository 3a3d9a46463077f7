#include "distopt/optimizer.h"

#include <algorithm>

#include "distopt/distributed_optimizer.h"
#include "distopt/replicated_optimizer.h"

namespace braid {
namespace {

// Some consecutive elements of a parameter, as blocks: of each piece a row's end, whole rows, and a row's
// start.
std::vector<Piece> blocks_of(const Parameter& parameter, Range elements) {
  std::vector<Piece> blocks;
  for (const Piece& piece : parameter.pieces()) {
    const int64_t width = piece.columns.size();
    for (Range rest = overlap(elements.shifted(-piece.offset), {0, piece.size()}); rest.size() > 0;) {
      const int64_t row = piece.rows.begin + rest.begin / width;
      const Range columns = block_at(rest.begin % width, rest.size(), width);
      const int64_t rows = columns.size() == width ? rest.size() / width : 1;
      blocks.push_back(
          {piece.name, {row, row + rows}, columns.shifted(piece.columns.begin), piece.offset + rest.begin});
      rest.begin += blocks.back().size();
    }
  }
  return blocks;
}

}  // namespace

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
    const Parameters& parameters = shard.bucket.layout.parameters;
    for (size_t i = 0; i < parameters.size(); ++i)
      copy_owned(shard, i, load_weight(*parameters[i]), shard.masters);
  }
}

void Optimizer::load_moments(const std::vector<const WeightSource*>& moments, int64_t updates) {
  updates_ = updates;
  for (const Shard& shard : shards_) {
    const BucketLayout& layout = shard.bucket.layout;
    for (size_t i = 0; i < layout.parameters.size(); ++i) {
      if (overlap(layout.places[i], shard.range).size() <= 0) continue;
      for (size_t kind = 0; kind < shard.rule.moments().size(); ++kind) {
        const Tensor values = context_.device.upload(read_share(*moments.at(kind), *layout.parameters[i]));
        copy_owned(shard, i, values, shard.rule.moments()[kind]);
      }
    }
  }
}

// From all of one parameter's values, those that lie in the shard.
void Optimizer::copy_owned(const Shard& shard, size_t parameter, const Tensor& values,
                           const Tensor& owned) const {
  const Range place = shard.bucket.layout.places[parameter];
  const Range common = overlap(place, shard.range);
  if (common.size() <= 0) return;
  context_.device.run(op::Copy{.in = values.slice_rows(common.shifted(-place.begin)),
                               .out = owned.slice_rows(common.shifted(-shard.range.begin))});
}

// Each data rank takes its equal part of a bucket, which it owns under either optimizer.
std::vector<StateBlock> Optimizer::state() const {
  std::vector<StateBlock> state;
  for (const Shard& shard : shards_) {
    const BucketLayout& layout = shard.bucket.layout;
    if (!context_.groups.is_primary_for(layout.traits())) continue;
    const Range part = even_part(layout.size, data_group().size(), data_group().rank());
    std::vector<Tensor> kinds = shard.rule.moments();
    kinds.insert(kinds.begin(), shard.masters);
    for (size_t i = 0; i < layout.parameters.size(); ++i) {
      const int64_t start = layout.places[i].begin;
      for (const Piece& block : blocks_of(*layout.parameters[i], part.shifted(-start))) {
        const Range place = Range{0, block.size()}.shifted(start + block.offset - shard.range.begin);
        for (int kind = 0; kind < std::ssize(kinds); ++kind)
          state.push_back({kind, block, kinds[kind].slice_rows(place)});
      }
    }
  }
  return state;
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
