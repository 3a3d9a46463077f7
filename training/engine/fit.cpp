#include "training/engine/fit.h"

#include <algorithm>
#include <ranges>

#include "megatron_core/support/memory.h"
#include "megatron_core/support/text.h"
#include "parallel/gpu/gpu_module.h"
#include "training/engine/dry_run.h"

namespace braid::plan {
namespace {

// The rest of the memory is for CUDA and NCCL, or for the process itself, and for the pool's gaps.
constexpr double kShareForTensors = 0.85;
// FSDP sends the whole model for each micro-batch, so on GPUs a micro-batch is worth enlarging up to this.
constexpr int64_t kMostShardedTokens = 1 << 16;

std::optional<int64_t> peak_within(const RunConfig& config, int64_t bytes) {
  try {
    const std::optional<Plan> plan = dry_run(config, {bytes, true});
    return plan ? std::optional(plan->peak_bytes()) : std::nullopt;
  } catch (const OutOfMemory&) {
    return std::nullopt;  // a dry run takes no memory, but its tensors do need addresses
  }
}

// The micro-batches to try, largest first. A resumed run keeps its own, since another would round otherwise.
std::vector<int64_t> micro_batch_choices(const RunConfig& config) {
  TrainerConfig trainer = config.trainer;
  if (!trainer.derives_micro_batch || trainer.earlier_micro_batch) return {trainer.micro_batch_size};
  const int shares = config.layout.sample_shares();
  if (trainer.wants_gpu() && config.optimizer.fsdp && !config.examples.is_used())
    trainer.fit_micro_batch(kMostShardedTokens / config.longest_sequence(), shares,
                            config.layout.pipeline_size);
  std::vector<int64_t> sizes;
  for (int64_t size = trainer.micro_batch_size; size >= 1; --size) {
    if (trainer.global_batch_size / shares % size == 0) sizes.push_back(size);
  }
  return sizes;
}

// Leaves the config with the first of `options` that fits, or with the last. Each needs no more memory than
// the one before it.
template <class Options, class Set>
std::optional<int64_t> take_first_that_fits(RunConfig& config, int64_t bytes, const Options& options,
                                            Set set) {
  const auto peak_with = [&](int64_t option) {
    set(option);
    return peak_within(config, bytes);
  };
  if (const auto peak = peak_with(options.front()); peak || options.size() == 1) return peak;
  if (!peak_with(options.back())) return std::nullopt;
  return peak_with(
      *std::ranges::partition_point(options, [&](int64_t option) { return !peak_with(option); }));
}

// A change of settings that saves memory. `apply` returns false if it would change nothing.
struct Saving {
  const char* overrides;
  bool (*apply)(RunConfig&);
};

template <class T>
bool change_to(T& field, const std::type_identity_t<T>& value) {
  return std::exchange(field, value) != value;
}

bool has_replicas(const RunConfig& config) { return config.layout.grid().size(kTokenAxes) > 1; }

// Those that change least about a run come first.
constexpr auto kSavings = std::to_array<Saving>({
    {"model.activations_checkpoint_granularity=auto",
     [](RunConfig& c) { return change_to(c.trainer.recompute, RecomputeMode::Auto); }},
    {"model.micro_batch_size=1",
     [](RunConfig& c) {
       c.trainer.derives_micro_batch = false;
       return change_to(c.trainer.micro_batch_size, 1);
     }},
    {"model.sequence_parallel=true",
     [](RunConfig& c) { return c.layout.tensor_size > 1 && change_to(c.layout.sequence_parallel, true); }},
    {"model.optim.distributed=true",
     [](RunConfig& c) {
       return has_replicas(c) && !c.optimizer.is_distributed() && change_to(c.optimizer.distributed, true);
     }},
    {"model.fsdp=true model.fsdp_sharding_strategy=full",
     [](RunConfig& c) {
       if (!has_replicas(c) || (c.optimizer.fsdp && c.optimizer.fsdp_strategy == FsdpStrategy::Full))
         return false;
       c.optimizer.fsdp = true;
       c.optimizer.fsdp_strategy = FsdpStrategy::Full;
       c.layout.shard_size = 0;
       return true;
     }},
    {"model.optim.dtype=bf16",
     [](RunConfig& c) { return change_to(c.optimizer.moment_type, DType::BFloat16); }},
    {"trainer.precision=bf16",
     [](RunConfig& c) {
       return c.trainer.precision == Precision::Float32 &&
              change_to(c.trainer.precision, Precision::BFloat16);
     }},
});

// Takes savings in turn until the config fits, and then drops those that it turns out not to need.
std::vector<Saving> savings_that_fit(const RunConfig& config, int64_t bytes) {
  const auto fits_with = [&](const std::vector<Saving>& savings) {
    RunConfig changed = config;
    for (const Saving& saving : savings) saving.apply(changed);
    return fit_to_memory(changed, bytes).has_value();
  };
  std::vector<Saving> taken;
  for (const Saving& saving : kSavings) {
    if (RunConfig changed = config; !saving.apply(changed)) continue;
    taken.push_back(saving);
    if (!fits_with(taken)) continue;
    for (auto i = std::ssize(taken) - 2; i >= 0; --i) {
      std::vector<Saving> fewer = taken;
      fewer.erase(fewer.begin() + i);
      if (fits_with(fewer)) taken = std::move(fewer);
    }
    return taken;
  }
  return {};
}

}  // namespace

// On a CPU the ranks of a node draw on one memory, so a stage may take what other stages leave.
RankMemory memory_of_rank(const RunConfig& config, bool ranks_share_gpus) {
  const Layout& layout = config.layout;
  int64_t bytes = available_host_memory();
  int64_t ranks = layout.devices;
  if (config.trainer.gpus != nullptr) {
    const std::vector<GpuInfo> gpus = config.trainer.gpus->gpus();
    bytes = std::ranges::min(gpus, {}, &GpuInfo::bytes).bytes;
    ranks = ranks_share_gpus ? ceil_div(layout.devices, std::ssize(gpus)) : 1;
  }
  return {.comfortable = static_cast<int64_t>(kShareForTensors * static_cast<double>(bytes)) / ranks,
          .most = bytes / ceil_div(ranks, layout.pipeline_size)};
}

std::optional<int64_t> fit_to_memory(RunConfig& config, int64_t bytes) {
  TrainerConfig& trainer = config.trainer;
  const std::vector<int64_t> sizes = micro_batch_choices(config);
  const auto fit_micro_batch = [&] {
    return take_first_that_fits(config, bytes, sizes, [&](int64_t size) { trainer.micro_batch_size = size; });
  };
  if (trainer.recompute != RecomputeMode::Auto) return fit_micro_batch();
  for (const RecomputeMode mode : {RecomputeMode::None, RecomputeMode::Selective}) {
    trainer.recompute = mode;
    if (const auto peak = fit_micro_batch()) return peak;
  }
  trainer.recompute = RecomputeMode::Full;
  trainer.recomputes_uniformly = false;
  const int64_t most = config.most_layers_of_a_stage();
  return take_first_that_fits(config, bytes, std::views::iota(int64_t{1}, most + 1), [&](int64_t layers) {
    trainer.recomputed_layers = layers < most ? std::optional(layers) : std::nullopt;
  });
}

std::string describe_misfit(const RunConfig& config, int64_t bytes) {
  RunConfig leanest = config;
  fit_to_memory(leanest, bytes);
  std::vector<std::string> overrides;
  for (const Saving& saving : savings_that_fit(config, bytes)) overrides.emplace_back(saving.overrides);
  const std::optional<int64_t> peak = peak_within(leanest, INT64_MAX);
  const std::string need =
      fmt::format("a step needs {} on a rank, which has {} for tensors",
                  peak ? format_bytes(static_cast<double>(*peak)) : "more than can be addressed",
                  format_bytes(static_cast<double>(bytes)));
  if (!overrides.empty()) return fmt::format("{}. It fits with {}", need, join(overrides, " "));
  return fmt::format(
      "{}. No recompute or sharding makes it fit on these ranks. Take shorter sequences, {}a smaller model, "
      "or more devices, for which braid plan --search finds a layout",
      need, !config.method && config.restore_from_path ? "model.peft.peft_scheme=lora, " : "");
}

std::string describe_recompute(const TrainerConfig& trainer) {
  if (const std::optional<int64_t> layers = trainer.some_recomputed_layers())
    return fmt::format("full recompute of {} on each stage", count_of(*layers, "layer"));
  return fmt::format("{} recompute",
                     trainer.recompute == RecomputeMode::None ? "no" : name_of(trainer.recompute));
}

}  // namespace braid::plan
