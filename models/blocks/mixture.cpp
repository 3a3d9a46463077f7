#include "models/blocks/mixture.h"

#include "models/blocks/mlp.h"
#include "parallel/layers/linear.h"

namespace braid {
namespace {

ExpertsShape experts_shape(const std::string& name, const BlockParts& parts) {
  const GptConfig& config = parts.config;
  const MixtureShape& mixture = config.mixture;
  return {.name = name + ".experts",
          .router_name = name + (mixture.is_beside_mlp ? ".router.proj" : ".gate"),
          .factors_name = mixture.is_beside_mlp ? name + ".router.per_expert_scale" : "",
          .count = config.experts,
          .router = {.layer = parts.layer,
                     .chosen = mixture.chosen,
                     .renormalizes = !mixture.softmax_comes_first,
                     .balance_coefficient =
                         config.router_training.balances ? config.router_training.balance_coefficient : 0,
                     .z_coefficient = config.router_training.z_coefficient},
          .hidden_size = config.hidden_size,
          .ffn_size = config.expert_size,
          .activation = config.activation.kind,
          .gated = config.activation.gated,
          .deviation = config.init_deviation,
          .output_deviation = parts.output_deviation()};
}

}  // namespace

Mixture::Mixture(const std::string& name, const BlockParts& parts)
    : experts_(add_child<Experts>(experts_shape(name, parts), parts.groups)) {
  const GptConfig& config = parts.config;
  if (config.mixture.shared_size == 0) return;
  shared_ = &add_child<Mlp>(name + ".shared_expert", parts, config.mixture.shared_size);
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
