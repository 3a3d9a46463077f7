// The methods of Optimizer that load its state from logical tensors, and write it to them.
#include "distopt/optimizer.h"

namespace braid {
namespace {

void load_words(const WeightSource& source, const Bucket& bucket, Device& device) {
  for (size_t i = 0; i < bucket.layout.parameters.size(); ++i) {
    const Range place = bucket.layout.places[i], owned = overlap(place, bucket.owned);
    if (owned.size() <= 0) continue;
    device.backend().write(&read_words(source, *bucket.layout.parameters[i])[owned.begin - place.begin],
                           bucket.owned_weights.slice_rows(owned.shifted(-bucket.owned.begin)));
  }
}

}  // namespace

void Optimizer::load(const WeightSource& source) {
  for (const Bucket& bucket : buffers_.buckets()) {
    if (bucket.is_trainable()) continue;
    if (bucket.is_encoded()) {
      load_words(source, bucket, context_.device);
    } else {
      read(source, bucket, bucket.owned_weights);
    }
    if (!bucket.shards(Sharding::Weights))
      std::ranges::for_each(bucket.layout.parameters, &Parameter::hold_constant);
  }
  for (const Shard& shard : shards_) {
    read(source, shard.bucket, shard.masters);
    const Tensor& weights = shard.bucket.owned_weights;
    if (weights.dtype() != DType::Float32)
      context_.device.run(kernel::Copy{.in = shard.masters, .out = weights});
  }
  weights_changed();
  await_weights();
}

void Optimizer::load_state(const std::function<std::unique_ptr<WeightSource>(const std::string&)>& source_of,
                           int64_t updates) {
  updates_ = updates;
  for (const Shard& shard : shards_) {
    for (size_t i = 0; i < shard.moments.names.size(); ++i)
      read(*source_of(shard.moments.names[i]), shard.bucket, shard.moments.stored[i]);
  }
}

// Ranks that all own a trainable bucket each read their part of it, which is the part that they save.
void Optimizer::read(const WeightSource& source, const Bucket& bucket, const Tensor& owned) const {
  Device& device = context_.device;
  std::vector<float> room;
  const Range own = bucket.is_trainable() ? bucket.part : bucket.owned;
  for_blocks(bucket, own, [&](const Parameter& parameter, const Piece& block, Range place) {
    if (std::ssize(room) < block.size()) room.resize(block.size());
    const std::span<float> values = std::span(room).first(block.size());
    source.read(parameter.spec(), block, values);
    if (owned.dtype() == DType::Float32)
      return device.backend().write(values.data(), owned.slice_rows(place));
    device.run(kernel::Copy{.in = device.upload(values), .out = owned.slice_rows(place)});
  });
  if (own != bucket.owned) bucket.layout.shard_group->all_gather(owned.slice_rows(own), owned).wait();
}

// Each data rank lists its equal part of a bucket. A rank owns that part under either optimizer.
void Optimizer::list_blocks(const Bucket& bucket, const Tensor& owned, std::vector<HeldBlock>& blocks) const {
  if (!context_.groups.is_primary_for(bucket.layout.traits())) return;
  for_blocks(bucket, bucket.part, [&](const Parameter& /*parameter*/, const Piece& block, Range place) {
    blocks.push_back({block, owned.slice_rows(place)});
  });
}

std::vector<StateBlock> Optimizer::state() const {
  std::vector<StateBlock> state;
  const auto add = [&](const std::string& name, const Bucket& bucket, const Tensor& owned) {
    std::vector<HeldBlock> blocks;
    list_blocks(bucket, owned, blocks);
    for (const HeldBlock& block : blocks) state.push_back({name, block});
  };
  for (const Shard& shard : shards_) {
    add(kMasters, shard.bucket, shard.masters);
    for (size_t i = 0; i < shard.moments.names.size(); ++i)
      add(shard.moments.names[i], shard.bucket, shard.moments.stored[i]);
  }
  return state;
}

std::vector<HeldWeight> Optimizer::held_weights() {
  await_weights();
  std::vector<HeldWeight> held;
  for (const Shard& shard : shards_) {
    const Bucket& bucket = shard.bucket;
    const bool is_shard = bucket.shards(Sharding::Weights);
    const Range kept = is_shard ? bucket.owned : Range{0, bucket.layout.size};
    for (size_t i = 0; i < bucket.layout.parameters.size(); ++i) {
      const Range place = overlap(bucket.layout.places[i], kept).shifted(-kept.begin);
      if (place.size() > 0)
        held.push_back({bucket.layout.parameters[i],
                        (is_shard ? bucket.owned_weights : bucket.weights).slice_rows(place), is_shard});
    }
  }
  return held;
}

void Optimizer::write_weights(TensorSink& sink) {
  std::vector<HeldBlock> blocks;
  for (const Bucket& bucket : buffers_.buckets()) {
    if (!bucket.is_trainable() && !bucket.is_encoded()) list_blocks(bucket, bucket.owned_weights, blocks);
  }
  for (const Shard& shard : shards_) list_blocks(shard.bucket, shard.masters, blocks);
  collect(blocks, sink, context_);
}

void Optimizer::write_state(const std::string& name, TensorSink& sink) const {
  std::vector<HeldBlock> blocks;
  for (const StateBlock& each : state()) {
    if (each.name == name) blocks.push_back(each.block);
  }
  collect(blocks, sink, context_);
}

std::vector<HeldBlock> Optimizer::gradients() const {
  std::vector<HeldBlock> blocks;
  for (const Shard& shard : shards_) list_blocks(shard.bucket, shard.bucket.owned_gradients, blocks);
  return blocks;
}

void Optimizer::write_gradients(TensorSink& sink) const { collect(gradients(), sink, context_); }

}  // namespace braid
