// Everything that a run's ranks share, made ready and checked before any of them starts.
#pragma once

#include "megatron_core/module/logical.h"
#include "models/hf/stored_weights.h"
#include "models/peft/adapter.h"
#include "parallel/job/job.h"
#include "training/batches.h"
#include "training/config/run_config.h"
#include "training/run_length.h"

namespace braid {

struct Run {
  RunConfig config;
  std::string resolved_yaml;
  std::shared_ptr<const Tokenizer> tokenizer;
  hf::StoredModel stored_as;
  std::shared_ptr<const hf::StoredWeights> base_weights;  // null from scratch
  std::optional<Adapter> adapter;                         // as it starts
  std::shared_ptr<const WeightSource> initial_weights;    // the base's, with any adapter's
  RunData data;
  RunLength length;
  Job job;

  // A config that is only evaluated needs none.
  void require_training_data() const;
  GlobalBatch training_batch(int64_t step, const RankGroups& groups) const {
    return load_batch(*data.training, length.samples_of(step), config.trainer.micro_batch_size, groups);
  }
  double learning_rate(int64_t step) const {
    return config.optimizer.learning_rate.at(step - 1, length.steps());
  }
};

// Resolves the settings, refuses what cannot run, and opens the data. Settings with no effect go to the
// console.
Run prepare_run(Settings& settings, Console& console, const Job& job = {});
// The same without any data, for a run's own config.yaml.
Run prepare_model(const std::string& config_path, Console& console);

// Two steps of that. The first throws config::Conflict if the base that the config names cannot be one. In
// the second, the base's architecture takes the place of the config's.
void check_base(const RunConfig& config);
void adopt_architecture(const hf::StoredModel& base, Settings& settings, Console& console);

}  // namespace braid
