#include "models/blocks/decoder_layer.h"

#include "models/blocks/attention.h"
#include "models/blocks/mlp.h"
#include "parallel/layers/dropout.h"

namespace braid {

DecoderLayer::DecoderLayer(const std::string& name, const BlockParts& parts)
    : attention_norm_(add_module<Norm>(parts.norm(name + ".input_layernorm"), parts.groups)),
      attention_(add_child<SelfAttention>(name + ".self_attn", parts)),
      attention_output_dropout_(add_child<Dropout>(
          DropoutSite{name + ".self_attn.output", parts.config.hidden_dropout}, parts.groups)),
      mlp_norm_(add_module<Norm>(parts.norm(name + ".post_attention_layernorm"), parts.groups)),
      mlp_(add_child<Mlp>(name + ".mlp", parts)),
      mlp_output_dropout_(
          add_child<Dropout>(DropoutSite{name + ".mlp.output", parts.config.hidden_dropout}, parts.groups)) {}

Variable DecoderLayer::forward(Pass& pass, const Variable& input) {
  const Variable attended =
      attention_output_dropout_(pass, attention_(pass, attention_norm_.forward(pass, input)));
  const auto [residual, normalized] = ops::add_norm(pass, input, attended, mlp_norm_.weights());
  return ops::add(pass, residual, mlp_output_dropout_(pass, mlp_(pass, normalized)));
}

}  // namespace braid
