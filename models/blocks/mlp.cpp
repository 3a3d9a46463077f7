#include "models/blocks/mlp.h"

#include "parallel/layers/dropout.h"
#include "parallel/layers/linear.h"

namespace braid {

Mlp::Mlp(const std::string& name, const BlockParts& parts, int64_t width)
    : activation_(parts.config.activation) {
  const GptConfig& config = parts.config;
  LinearShape up{
      .inputs = config.hidden_size, .bias = config.has_mlp_bias(), .deviation = config.init_deviation};
  const auto add_output = [&](const char* suffix, LinearRole role) {
    up.outputs.push_back({name + suffix, width});
    up.roles.push_back(role);
  };
  if (activation_.gated) add_output(".gate_proj", LinearRole::Gate);
  add_output(".up_proj", LinearRole::Up);
  const LinearShape down{.outputs = {{name + ".down_proj", config.hidden_size}},
                         .inputs = width,
                         .bias = config.has_mlp_bias(),
                         .deviation = parts.output_deviation(),
                         .roles = {LinearRole::Down}};
  up_ = &add_child<ColumnParallelLinear>(up, parts.groups);
  dropout_ = &add_child<Dropout>(DropoutSite{name, config.ffn_dropout, width}, parts.groups);
  down_ = &add_child<RowParallelLinear>(down, parts.groups);
}

Variable Mlp::forward(Pass& pass, const Variable& input) {
  const Variable activated = ops::activation(pass, (*up_)(pass, input), activation_.kind, activation_.gated);
  return (*down_)(pass, (*dropout_)(pass, activated));
}

}  // namespace braid
