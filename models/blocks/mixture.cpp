#include "models/blocks/mixture.h"

#include "models/blocks/mlp.h"
#include "parallel/layers/linear.h"

namespace braid {
namespace {

// Gemma 4's router is an ordinary linear layer to adapters, as it is in transformers.
RouterShape router_shape(const std::string& name, const BlockParts& parts) {
  const GptConfig& config = parts.config;
  const MixtureShape& mixture = config.mixture;
  const RouterTraining& training = config.router_training;
  return {.logits = {.outputs = {{name + (mixture.is_beside_mlp ? ".router.proj" : ".gate"), config.experts}},
                     .inputs = config.hidden_size,
                     .bias = mixture.is_as_in_gpt_oss,
                     .deviation = config.init_deviation,
                     .roles = {mixture.is_beside_mlp ? LinearRole::Other : LinearRole::Router}},
          .options = {parts.layer,
                      mixture.rule(),
                      {training.balances ? training.balance_coefficient : 0, training.z_coefficient}},
          .bias_name = mixture.has_choice_bias ? name + ".gate.e_score_correction_bias" : "",
          .bias_step = static_cast<float>(training.bias_step(mixture)),
          .factors_name = mixture.is_beside_mlp ? name + ".router.per_expert_scale" : ""};
}

ExpertsShape experts_shape(const std::string& name, const BlockParts& parts) {
  const GptConfig& config = parts.config;
  return {
      .name = name + ".experts",
      .router = router_shape(name, parts),
      .ffn_size = config.expert_size,
      .activation = config.mixture.is_as_in_gpt_oss ? ActivationKind::ClampedPairs : config.activation.kind,
      .gated = config.activation.gated,
      .bias = config.mixture.is_as_in_gpt_oss,
      .deviation = config.init_deviation,
      .output_deviation = parts.output_deviation()};
}

}  // namespace

Mixture::Mixture(const std::string& name, const BlockParts& parts)
    : experts_(add_child<Experts>(experts_shape(name, parts), parts.groups)) {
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

MlpBesideExperts::MlpBesideExperts(const std::string& layer_name, const BlockParts& parts)
    : mlp_norm_(add_child<Norm>(parts.norm(layer_name + ".pre_feedforward_layernorm"), parts.groups)),
      mlp_(add_child<Mlp>(layer_name + ".mlp", parts)),
      mlp_output_norm_(
          add_child<Norm>(parts.norm(layer_name + ".post_feedforward_layernorm_1"), parts.groups)),
      router_norm_(add_child<Norm>(parts.norm(layer_name + ".router.norm"), parts.groups)),
      experts_norm_(add_child<Norm>(parts.norm(layer_name + ".pre_feedforward_layernorm_2"), parts.groups)),
      experts_(add_module<Experts>(experts_shape(layer_name, parts), parts.groups)),
      experts_output_norm_(
          add_child<Norm>(parts.norm(layer_name + ".post_feedforward_layernorm_2"), parts.groups)) {}

Variable MlpBesideExperts::forward(Pass& pass, const Variable& input) {
  const Variable dense = mlp_output_norm_(pass, mlp_(pass, mlp_norm_(pass, input)));
  const Variable router_input =
      ops::scale(pass, router_norm_(pass, input), static_cast<float>(1 / std::sqrt(input.value.columns())));
  return ops::add(
      pass, dense,
      experts_output_norm_(pass, experts_.forward(pass, experts_norm_(pass, input), router_input)));
}

}  // namespace braid
