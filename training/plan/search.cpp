#include "training/plan/search.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "parallel/pipeline/play.h"
#include "training/engine/engine.h"

namespace braid::plan {
namespace {

constexpr size_t kMostCandidates = 10;
constexpr double kClearlySlower = 1.05;
constexpr int64_t kFewExperts = 16;
constexpr int64_t kLeastContextTokens = 8192;  // a shorter part of a sequence is not worth its traffic

// A group uses the fast link if its axis, together with all faster-varying axes, fits within a node.
double seconds_to_send(const Cost& cost, Axis axis, const Layout& layout, const Cluster& cluster) {
  const int span = layout.grid().stride(axis) * layout.grid().size(axis);
  return cost.bytes_on(axis) / 1e9 / (layout.devices % span == 0 ? cluster.link_gb_s : cluster.network_gb_s);
}

// Expert groups of the most ranks that a node holds, and of the most that the layout allows. A rank holds all
// experts only if they are few.
std::set<int> expert_sizes(const ModelShape& model, const Layout& layout) {
  if (model.experts == 0) return {1};
  const auto most = static_cast<int>(std::gcd(model.experts, layout.context_size * layout.data_size()));
  return {model.experts <= kFewExperts ? 1 : most, std::gcd(most, layout.devices / layout.tensor_size), most};
}

// Adds every pipeline for a layout whose tensor and context sizes are set.
void add_pipelines(Layout layout, const ModelShape& model, std::vector<Layout>& layouts) {
  for (int stages = 1; stages <= model.layers; ++stages) {
    if (layout.ranks() % (layout.tensor_size * layout.context_size * stages) != 0) continue;
    layout.pipeline_size = stages;
    for (int chunks = 1; chunks <= (stages > 1 && model.layers / stages >= 2 ? 2 : 1); ++chunks) {
      layout.virtual_size = chunks;
      for (const int expert_size : expert_sizes(model, layout)) {
        layout.expert_size = expert_size;
        for (const auto schedule : {PipelineSchedule::OneForwardOneBackward, PipelineSchedule::ZeroBubble}) {
          layout.schedule = schedule;
          if (stages > 1 || schedule == PipelineSchedule::OneForwardOneBackward) layouts.push_back(layout);
        }
      }
    }
  }
}

std::vector<Layout> layouts_for(const RunConfig& config, const Cluster& cluster) {
  if (cluster.devices > kMostRanks)
    refuse("--devices is {}, and the limit is {}", cluster.devices, kMostRanks);
  const auto devices = static_cast<int>(std::min(cluster.devices, cluster.devices_per_node));
  if (cluster.devices % devices != 0)
    refuse("{} devices do not fill nodes of {}; set --devices-per-node", cluster.devices, devices);
  const ModelShape& model = config.model.shape();
  const int64_t most_context =
      std::clamp<int64_t>(config.longest_sequence() / kLeastContextTokens, 1, model.heads);
  std::vector<Layout> layouts;
  Layout layout{.devices = devices, .nodes = static_cast<int>(cluster.devices / devices)};
  for (int tensor = 1; tensor <= std::min<int64_t>(devices, model.narrowest_split()); ++tensor) {
    if (devices % tensor != 0) continue;
    layout.tensor_size = tensor;
    layout.sequence_parallel = tensor > 1;
    for (layout.context_size = 1; layout.context_size <= most_context; ++layout.context_size) {
      if (model.largest_tensor_size % (int64_t{tensor} * layout.context_size) == 0)
        add_pipelines(layout, model, layouts);
    }
  }
  return layouts;
}

// Each way of saving memory costs time, so it is tried only if the config does not fit without it. More
// sharding is also tried as an alternative to full recompute.
void try_savings(RunConfig config, const Cluster& cluster, std::vector<Candidate>& found) {
  const auto fits = [&](RecomputeMode mode) {
    config.trainer.recompute = mode;
    const std::optional<Plan> plan = dry_run(config, {cluster.memory_bytes(), true});
    if (plan)
      found.push_back({config, plan->peak_bytes(), estimate_step_seconds(*plan, config.layout, cluster)});
    return plan.has_value();
  };
  config.optimizer.distributed = true;
  for (const Sharding sharding : {Sharding::State, Sharding::Gradients, Sharding::Weights}) {
    config.optimizer.fsdp = sharding > Sharding::State;
    config.optimizer.fsdp_sharding = config.optimizer.fsdp ? sharding : Sharding::Weights;
    if (fits(RecomputeMode::None) || fits(RecomputeMode::Selective)) return;
    fits(RecomputeMode::Full);
    if (config.layout.grid().size(kTokenAxes) == 1) return;
  }
}

// Whether deeper pipelines have stopped paying at this tensor and context size: the deepest one tried before
// this layout was clearly slower than some shallower one.
bool is_too_deep(const Layout& layout, const std::vector<Candidate>& found) {
  std::map<int, double> best;  // by stages
  for (const auto& [config, peak, seconds] : found) {
    if (config.layout.tensor_size != layout.tensor_size ||
        config.layout.context_size != layout.context_size ||
        config.layout.pipeline_size >= layout.pipeline_size)
      continue;
    double& least = best.try_emplace(config.layout.pipeline_size, seconds).first->second;
    least = std::min(least, seconds);
  }
  return std::ranges::any_of(
      best, [&](const auto& entry) { return entry.second * kClearlySlower < best.rbegin()->second; });
}

// Whether `tried` has the sizes of `layout`, with 1F1B and one chunk.
bool is_plain_form_of(const Layout& tried, const Layout& layout) {
  return tried.tensor_size == layout.tensor_size && tried.context_size == layout.context_size &&
         tried.expert_size == layout.expert_size && tried.pipeline_size == layout.pipeline_size &&
         tried.chunks() == 1 && tried.schedule == PipelineSchedule::OneForwardOneBackward;
}

// Interleaving and zero bubble take more memory, and at best win back the idle time. So they are tried only
// where the plain pipeline fits, and would be among the fastest without that idle time.
bool is_worth_refining(const Layout& layout, const std::vector<Candidate>& found) {
  if (is_plain_form_of(layout, layout)) return true;
  return std::ranges::any_of(found, [&](const Candidate& plain) {
    if (!is_plain_form_of(plain.config.layout, layout)) return false;
    const TrainerConfig& trainer = plain.config.trainer;
    const int64_t rounds = trainer.global_batch_size / trainer.micro_batch_size / layout.sample_shares();
    const double busy = plain.step_seconds * static_cast<double>(rounds) /
                        static_cast<double>(rounds + layout.pipeline_size - 1);
    return std::cmp_less(
        std::ranges::count_if(found, [&](const Candidate& other) { return other.step_seconds < busy; }),
        kMostCandidates);
  });
}

// Runs the fastest candidates again with all of their micro-batches, which can take a little more memory, and
// keeps those that still fit.
std::vector<Candidate> confirm_fastest(std::vector<Candidate> screened, const Cluster& cluster) {
  std::ranges::stable_sort(screened, {}, &Candidate::step_seconds);
  std::vector<Candidate> confirmed;
  for (const auto& [config, peak, seconds] : screened) {
    if (const auto plan = dry_run(config, {cluster.memory_bytes()}))
      confirmed.push_back({config, plan->peak_bytes(), seconds});
    if (confirmed.size() == kMostCandidates) break;
  }
  return confirmed;
}

}  // namespace

std::vector<std::string> Candidate::overrides() const {
  const Layout& layout = config.layout;
  return {fmt::format("trainer.num_nodes={}", layout.nodes),
          fmt::format("trainer.devices={}", layout.devices),
          fmt::format("model.tensor_model_parallel_size={}", layout.tensor_size),
          fmt::format("model.sequence_parallel={}", layout.sequence_parallel),
          fmt::format("model.context_parallel_size={}", layout.context_size),
          fmt::format("model.expert_model_parallel_size={}", layout.expert_size),
          fmt::format("model.pipeline_model_parallel_size={}", layout.pipeline_size),
          fmt::format("model.virtual_pipeline_model_parallel_size={}",
                      layout.chunks() > 1 ? std::to_string(layout.chunks()) : "null"),
          fmt::format("model.pipeline_schedule={}",
                      layout.schedule == PipelineSchedule::ZeroBubble ? "zero_bubble" : "1f1b"),
          "model.optim.distributed=true",
          fmt::format("model.fsdp={}", config.optimizer.fsdp),
          fmt::format("model.fsdp_sharding_strategy={}",
                      config.optimizer.fsdp_sharding == Sharding::Weights ? "full" : "grad"),
          fmt::format("model.micro_batch_size={}", config.trainer.micro_batch_size),
          fmt::format("model.activations_checkpoint_granularity={}", name_of(config.trainer.recompute))};
}

double estimate_step_seconds(const Plan& plan, const Layout& layout, const Cluster& cluster) {
  const auto sending = [&](const Cost& cost, Axis axis) {
    return seconds_to_send(cost, axis, layout, cluster);
  };
  const auto working = [&](const Cost& cost) {
    return cost.flops / 1e12 / cluster.tflops + sending(cost, Axis::Tensor) + sending(cost, Axis::Context) +
           sending(cost, Axis::Expert) + sending(cost, Axis::Pipeline);
  };
  const Playback playback = play(schedule_for(layout, plan.pipeline), [&](int stage, const Action& action) {
    const Cost cost = plan.stages[stage].cost_of(action);
    return std::max(working(cost), sending(cost, Axis::Data));
  });
  double exposed = 0;
  for (const StagePlan& stage : plan.stages) {
    Cost ends = stage.step;
    ends.add(stage.micro_batch(), -plan.pipeline.micro_batches);
    exposed = std::max(
        exposed, std::max(0.0, sending(ends, Axis::Data) - working(stage.micro_batch())) + working(ends));
  }
  return playback.length + exposed;
}

std::vector<Candidate> search(const RunConfig& config, const Cluster& cluster, Console& console) {
  const std::vector<Layout> layouts = layouts_for(config, cluster);
  std::vector<Candidate> found;
  bool divides_batch = false;
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Layout& layout = layouts[i];
    console.progress_bar("searching", static_cast<double>(i) / static_cast<double>(layouts.size()));
    if (is_too_deep(layout, found) || !is_worth_refining(layout, found)) continue;
    for (const int64_t micro_batch : std::set<int64_t>{1, config.trainer.micro_batch_size}) {
      const int64_t round =
          micro_batch * layout.sample_shares() * (layout.chunks() > 1 ? layout.pipeline_size : 1);
      if (config.trainer.global_batch_size % round != 0) continue;
      divides_batch = true;
      RunConfig candidate = config;
      candidate.layout = layout;
      candidate.trainer.micro_batch_size = micro_batch;
      try_savings(candidate, cluster, found);
    }
  }
  if (!divides_batch) {
    refuse("no layout of {} devices divides a global batch of {}; raise model.global_batch_size",
           cluster.devices, config.trainer.global_batch_size);
  }
  found = confirm_fastest(std::move(found), cluster);
  if (found.empty())
    refuse("no layout of {} devices fits in {} GB each; try more devices or shorter sequences",
           cluster.devices, cluster.memory_gb);
  return found;
}

}  // namespace braid::plan
