#include "models/blocks/mixture.h"

#include "models/blocks/mlp.h"
#include "parallel/layers/linear.h"

namespace braid {

ExpertsShape experts_shape(const std::string& name, const BlockParts& parts, const ExpertOptions& options) {
  const GptConfig& config = parts.config;
  const RouterTraining& training = config.router_training;
  const RouterShape router{
      .logits = {.outputs = {{name + ".gate", config.experts}},
                 .inputs = config.hidden_size,
                 .bias = options.bias,
                 .deviation = config.init_deviation,
                 .roles = {LinearRole::Router}},
      .options = {parts.layer,
                  config.mixture.rule(),
                  {training.balances ? training.balance_coefficient : 0, training.z_coefficient}},
      .bias_name = config.mixture.has_choice_bias ? name + ".gate.e_score_correction_bias" : "",
      .bias_step = static_cast<float>(training.bias_step(config.mixture))};
  return {.name = name + ".experts",
          .router = router,
          .ffn_size = config.expert_size,
          .activation = options.activation.value_or(config.activation.kind),
          .gated = config.activation.gated,
          .bias = options.bias,
          .deviation = config.init_deviation,
          .output_deviation = parts.output_deviation()};
}

Mixture::Mixture(const std::string& name, const BlockParts& parts, const ExpertOptions& options)
    : experts_(add_child<Experts>(experts_shape(name, parts, options), parts.groups)) {
  const GptConfig& config = parts.config;
  if (config.shared_expert_size == 0) return;
  shared_ = &add_child<Mlp>(name + ".shared_expert", parts, config.shared_expert_size);
  if (!config.mixture.gates_shared) return;
  shared_gate_ = &add_child<ResidentLinear>(LinearShape{.outputs = {{name + ".shared_expert_gate", 1}},
                                                        .inputs = config.hidden_size,
                                                        .deviation = config.init_deviation},
                                            parts.groups);
}

Variable Mixture::forward(Pass& pass, const Variable& input) {
  Variable routed = experts_(pass, input);
  if (shared_ == nullptr) return routed;
  const Variable shared = (*shared_)(pass, input);
  if (shared_gate_ == nullptr) return ops::add(pass, routed, shared);
  const Variable gate = ops::activation(pass, (*shared_gate_)(pass, input), ActivationKind::Sigmoid, false);
  return ops::add(pass, routed, ops::scale_rows(pass, shared, gate));
}

}  // namespace braid
