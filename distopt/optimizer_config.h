// The `model.optim` settings.
#pragma once

#include "distopt/learning_rate.h"
#include "distopt/loss_scale.h"

namespace braid {

// What is divided among the data ranks, each with all before it: ZeRO's stages.
enum class Sharding { None, State, Gradients, Weights };

struct OptimizerConfig {
  enum class Rule { AdamW, Sgd };

  struct Name {
    Rule rule = Rule::AdamW;
    bool implies_distributed = false;

    bool operator==(const Name&) const = default;
  };

  Name name;
  bool distributed = false;
  bool fsdp = false;
  Sharding fsdp_sharding = Sharding::Weights;
  double bucket_megabytes = 64;
  bool overlap_gradients = true;
  bool overlap_weights = true;
  LossScaleConfig loss_scale;
  LearningRateConfig learning_rate;
  float weight_decay = 0.01F;
  bool decay_norms_and_biases = false;
  std::vector<double> betas{0.9, 0.999};
  float epsilon = 1e-8F;
  float momentum = 0;
  float max_gradient_norm = 1;

  void declare(const config::Section& root);
  void check() const;

  bool is_distributed() const { return distributed || name.implies_distributed || fsdp; }
  Sharding sharding() const {
    return fsdp ? fsdp_sharding : is_distributed() ? Sharding::State : Sharding::None;
  }
  int64_t bucket_elements() const {
    return static_cast<int64_t>(bucket_megabytes * (1 << 20) / sizeof(float));
  }
  // Values of state for each master.
  int moments() const { return name.rule == Rule::AdamW ? 2 : momentum > 0 ? 1 : 0; }
};

}  // namespace braid
