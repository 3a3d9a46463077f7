#include "distopt/optimizer.h"

#include <algorithm>

#include "distopt/distributed_optimizer.h"
#include "distopt/replicated_optimizer.h"
#include "distopt/whole_matrices.h"
#include "megatron_core/autograd/exact.h"

namespace braid {

// Under FSDP the other buckets' reductions do not overlap the backward pass. FSDP starts its collectives as
// the units work, and no other collective may come between them at a time that differs by rank.
Optimizer::Optimizer(const OptimizerSetup& setup)
    : config_(setup.config),
      context_(setup.context),
      buffers_(setup.model, config_, context_),
      reducer_(buffers_, setup.plan, config_.overlap_gradients && !config_.fsdp, context_) {
  for (const Bucket& bucket : buffers_.buckets()) {
    if (!bucket.is_trainable()) continue;
    const auto state = [&](DType dtype) {
      return context_.device.zeros(dtype, bucket.owned.size(), 1, Purpose::OptimizerState);
    };
    shards_.push_back(
        {bucket, bucket.layout.dtype() == DType::Float32 ? bucket.owned_weights : state(DType::Float32)});
    Moments& moments = shards_.back().moments;
    moments.names = config_.rule().state(logical_tensors(bucket.layout.traits()).front());
    std::generate_n(std::back_inserter(moments.stored), moments.names.size(),
                    [&] { return state(config_.moment_type); });
  }
}

void Optimizer::begin_step(std::span<const MicroBatch> micro_batches) {
  reducer_.expect(micro_batches);
  start_gathering();
  buffers_.zero_gradients();
}

void Optimizer::await_weights() {
  start_gathering();
  for (Bucket& bucket : buffers_.buckets()) bucket.gathering.wait();
}

void Optimizer::reduce_gradients(float loss_scale) {
  await_weights();  // the gathers of weights that no pass has used
  reducer_.finish(1 / loss_scale);
}

void Optimizer::set_signs(const Parameter& parameter, std::span<const float> signs) {
  const Bucket& bucket = buffers_.bucket_of(parameter);
  const Range place = buffers_.place_of(parameter), owned = overlap(place, bucket.owned);
  if (owned.size() <= 0) return;
  context_.device.run(
      kernel::Copy{.in = context_.device.upload(signs.subspan(owned.begin - place.begin, owned.size())),
                   .out = bucket.owned_gradients.slice_rows(owned.shifted(-bucket.owned.begin))});
}

// Each data rank measures its equal part of a bucket. A rank owns that part under either optimizer.
void Optimizer::measure_gradients(const Tensor& squared_norm, const Tensor& out_of_range) {
  using kernel::ExactSquares;
  Device& device = context_.device;
  const bool is_exact = context_.groups.is_exact();
  const Tensor sum = is_exact ? device.empty(DType::Float64, ExactSquares::kLevels) : squared_norm;
  const auto add_squares = [&](bool primary) {
    for (const Shard& shard : shards_) {
      const Bucket& bucket = shard.bucket;
      if (context_.groups.is_primary_for(bucket.layout.traits()) != primary ||
          bucket.layout.traits().sign_step)
        continue;
      const Tensor part = bucket.owned_gradients.slice_rows(bucket.part.shifted(-bucket.owned.begin));
      if (is_exact) {
        device.run(ExactSquares{part, sum, exact::kWeightGradientGrid.limit(), out_of_range});
      } else {
        device.run(kernel::SumOfSquares{.in = part, .sum = sum});
      }
    }
  };
  device.run(kernel::Fill{.out = sum});
  // Copies on ranks that are not primary must not count. Their sum is multiplied by 0, and not skipped, so
  // that a NaN or an infinity in a copy still makes the norm NaN.
  add_squares(false);
  device.scale(sum, 0);
  add_squares(true);
  context_.groups.world().all_reduce(sum).wait();
  if (!is_exact) return;
  const Tensor levels = device.empty(DType::Float32, ExactSquares::kLevels);
  device.run(kernel::RoundSums{
      .sums = sum, .out = levels, .grid = ExactSquares::kGrids[0], .out_of_range = out_of_range});
  device.run(kernel::Fill{.out = squared_norm});
  device.run(kernel::SumRows{.in = levels, .sum = squared_norm});
}

void Optimizer::update(const Tensor& squared_norm, double learning_rate) {
  ++updates_;
  const RandomKey key = config_.rounding_key.derive(updates_);
  std::vector<MatrixBucket> matrices;
  for (const Shard& shard : shards_) {
    const Bucket& bucket = shard.bucket;
    const kernel::Update update{
        .master = shard.masters,
        .gradient = bucket.owned_gradients,
        .rounded = bucket.layout.dtype() == DType::Float32 ? Tensor() : bucket.owned_weights,
        .squared_norm = squared_norm,
        .learning_rate = static_cast<float>(learning_rate)};
    if (const ParameterSpec& traits = bucket.layout.traits(); config_.matrix_rule(traits) != nullptr) {
      matrices.push_back({&bucket, config_.completed(traits, update), &shard.moments, key});
    } else {
      shard.moments.update(context_.device, bucket, bucket.owned, key, [&](std::span<const Tensor> moments) {
        config_.apply(context_.device, traits, update, moments, updates_);
      });
    }
  }
  if (!matrices.empty())
    update_whole_matrices(matrices, *config_.rule().for_matrices(), config_.matrix_arithmetic, context_);
  weights_changed();
  if (!config_.overlap_weights) await_weights();
}

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSetup& setup) {
  if (setup.config.is_distributed()) return std::make_unique<DistributedOptimizer>(setup);
  return std::make_unique<ReplicatedOptimizer>(setup);
}

}  // namespace braid
