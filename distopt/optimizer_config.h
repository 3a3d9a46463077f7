// The optimizer's settings: `model.optim`, and the keys for clipping, FSDP and loss scaling.
#pragma once

#include "distopt/learning_rate.h"
#include "distopt/loss_scale.h"
#include "distopt/update_rule.h"
#include "megatron_core/module/parameter.h"
#include "parallel/layout.h"

namespace braid {

// ZeRO's stages: what is sharded over the data ranks. Each level also shards all that the lower levels do.
enum class Sharding { None, State, Gradients, Weights };

// Hybrid shards as Full does, within groups that each hold a replica.
enum class FsdpStrategy { Gradients, Full, Hybrid };

const char* name_of(FsdpStrategy strategy);

inline constexpr const char* kWhyFsdpIsDense = "FSDP reduces each layer's gradients densely, as they come";

struct OptimizerConfig {
  std::vector<std::shared_ptr<UpdateRule>> rules = all_update_rules();  // shared by copies of a config
  std::string name = rules.front()->names.front().text;
  bool distributed = false;
  bool fsdp = false;
  FsdpStrategy fsdp_strategy = FsdpStrategy::Full;
  std::optional<int> shard_size;
  DType moment_type = DType::Float32;
  double bucket_megabytes = 64;
  bool overlap_gradients = true;
  bool overlap_weights = true;
  LossScaleConfig loss_scale;
  LearningRateConfig learning_rate;
  float weight_decay = 0.01F;
  bool decay_norms_and_biases = false;
  float max_gradient_norm = 1;
  MatrixArithmetic matrix_arithmetic;  // no key
  RandomKey rounding_key;              // no key: for moments in bf16

  void declare(const config::Section& root, const config::Condition& is_fp16,
               const config::Condition& has_frozen_base);
  void check() const;
  // The layout's `shard_size`. Throws config::Conflict if the config's does not suit the layout.
  int shard_size_in(const Layout& layout) const;

  const UpdateRule& rule() const;
  bool is_distributed() const;
  // Null unless parameters like `spec` are updated as whole matrices.
  const MatrixRule* matrix_rule(const ParameterSpec& spec) const {
    return spec.is_linear_map ? rule().for_matrices() : nullptr;
  }
  // The update with the clipping and the weight decay of parameters like `spec`.
  kernel::Update completed(const ParameterSpec& spec, kernel::Update update) const;
  // Updates a flat part of parameters like `spec`. If they have a matrix rule, it must be the whole first
  // segment.
  void apply(Device& device, const ParameterSpec& spec, kernel::Update update,
             std::span<const Tensor> moments, int64_t step) const;
  Sharding sharding() const {
    if (fsdp) return fsdp_strategy == FsdpStrategy::Gradients ? Sharding::Gradients : Sharding::Weights;
    return is_distributed() ? Sharding::State : Sharding::None;
  }
  int64_t bucket_elements() const {
    return static_cast<int64_t>(bucket_megabytes * (1 << 20) / sizeof(float));
  }
};

}  // namespace braid
