// One training step of the real code on the dry backend, for one rank of each stage.
#pragma once

#include "megatron_core/backend/dry/dry_backend.h"
#include "parallel/pipeline/schedule.h"
#include "training/config/run_config.h"

namespace braid::plan {

struct Cost {
  double flops = 0;                          // of GEMMs and attention
  double attention_flops = 0;                // attention's part of those
  double detour_flops = 0;                   // the time lost off a GPU's fast paths; see detours.h
  double memory_traffic = 0;                 // the bytes that all other operations read and write
  std::array<double, kAxes.size()> bytes{};  // sent along each of kReportedAxes
  // The same bytes by the group that carries them. Those of parameters are under the shard and replica axes.
  std::array<double, kAxes.size()> group_bytes{};

  double bytes_on(Axis axis) const { return bytes[static_cast<size_t>(axis)]; }
  void add(const Cost& other, double times = 1);
};

struct PlannedReduction {
  std::string group;
  bool is_mean;
  const char* owner;
  int ranks;
  float prescale, postscale;
  bool sparse;
  std::vector<std::string> parameters;
};

// A stage's memory and work, measured on its last tensor rank, whose shares are the largest.
struct StagePlan {
  Pool::Usage memory;
  int64_t parameters = 0;  // before any division among data ranks
  std::vector<PlannedReduction> reductions;
  // The cost of the first micro-batch's actions, by kind and chunk.
  std::map<std::pair<Action::Kind, int>, Cost> actions;
  Cost step;

  Cost cost_of(const Action& action) const { return actions.at({action.kind, action.chunk}); }
  Cost micro_batch() const;
};

struct Plan {
  Pipeline pipeline;
  std::vector<StagePlan> stages;

  int64_t peak_bytes() const;
};

struct Shortcuts {
  int64_t most_bytes = INT64_MAX;  // give up at the first stage that needs more memory than this
  bool few_micro_batches = false;  // run only enough micro-batches to fill the pipeline, and extrapolate
};

// Plans a step in which every sample has the greatest length, and all of its tokens are scored. Returns
// nullopt if a stage needs more than `most_bytes`. `watcher` sees the step's operations, stage after stage.
std::optional<Plan> dry_run(const RunConfig& config, const Shortcuts& shortcuts = {},
                            const OperationWatcher& watcher = {});

// What the embeddings, a layer or the output layer cost a rank, for one sample.
struct UnitPlan {
  struct Storage {
    double weights = 0, gradients = 0, state = 0;  // in bytes, before any sharding
  };

  Cost forward, backward;
  Cost weight_gradients;  // the part of `backward` that a schedule can put off
  double kept_bytes = 0;  // from the forward pass for the backward pass
  Storage dense, experts;
};

// The model's units in order. The config must have one stage, and no FSDP.
std::vector<UnitPlan> measure_units(RunConfig config);

}  // namespace braid::plan
