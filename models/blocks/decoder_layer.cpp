#include "models/blocks/decoder_layer.h"

#include <cmath>

#include "parallel/layers/dropout.h"
#include "parallel/layers/linear.h"

namespace braid {
namespace {

// For the two projections that write to the residual stream.
float output_deviation(const GptConfig& config) {
  return config.init_deviation / (config.scaled_init ? std::sqrt(2 * static_cast<float>(config.layers)) : 1);
}

class SelfAttention final : public Module {
 public:
  SelfAttention(const std::string& name, const GptParts& parts) : name_(name), parts_(parts) {
    const GptConfig& config = parts.config;
    const int64_t query_width = config.heads * config.head_size;
    const int64_t key_width = config.key_heads * config.head_size;
    qkv_ = &add_child<ColumnParallelLinear>(LinearShape{.outputs = {{name + ".q_proj", query_width},
                                                                    {name + ".k_proj", key_width},
                                                                    {name + ".v_proj", key_width}},
                                                        .inputs = config.hidden_size,
                                                        .bias = config.has_qkv_bias(),
                                                        .deviation = config.init_deviation},
                                            parts.groups);
    if (config.qk_norm) {
      query_norm_ = &add_head_norm(name + ".q_norm");
      key_norm_ = &add_head_norm(name + ".k_norm");
    }
    output_ = &add_child<RowParallelLinear>(LinearShape{.outputs = {{name + ".o_proj", config.hidden_size}},
                                                        .inputs = query_width,
                                                        .bias = config.bias,
                                                        .deviation = output_deviation(config)},
                                            parts.groups);
  }

  Variable forward(Pass& pass, const Variable& input) override {
    const GptConfig& config = parts_.config;
    const Share share = parts_.groups.tensor_share();
    const ops::HeadLayout heads{config.heads / share.count, config.key_heads / share.count, config.head_size};
    const kernel::DropoutMask dropout =
        ops::dropout_mask(pass, name_, config.attention_dropout, share.index * heads.query_heads);

    Variable qkv = (*qkv_)(pass, input);
    if (config.qk_norm) qkv = ops::norm_heads(pass, qkv, heads, query_norm_->weights(), key_norm_->weights());
    if (config.positions == PositionKind::Rotary)
      qkv = ops::rotate(pass, qkv, heads, parts_.rotary.covering(pass));
    return (*output_)(pass, ops::attention(pass, qkv, heads, dropout));
  }

 private:
  Norm& add_head_norm(const std::string& name) {
    NormShape shape = parts_.norm(name);
    shape.width = parts_.config.head_size;
    shape.per_head = true;
    return add_module<Norm>(shape, parts_.groups);
  }

  std::string name_;
  GptParts parts_;
  Child* qkv_;
  Child* output_;
  Norm* query_norm_ = nullptr;
  Norm* key_norm_ = nullptr;
};

class Mlp final : public Module {
 public:
  Mlp(const std::string& name, const GptParts& parts) : activation_(parts.config.activation) {
    const GptConfig& config = parts.config;
    LinearShape up{
        .inputs = config.hidden_size, .bias = config.has_mlp_bias(), .deviation = config.init_deviation};
    if (activation_.gated) up.outputs.push_back({name + ".gate_proj", config.ffn_size});
    up.outputs.push_back({name + ".up_proj", config.ffn_size});
    up_ = &add_child<ColumnParallelLinear>(up, parts.groups);
    dropout_ = &add_child<Dropout>(DropoutSite{name, config.ffn_dropout, config.ffn_size}, parts.groups);
    down_ = &add_child<RowParallelLinear>(LinearShape{.outputs = {{name + ".down_proj", config.hidden_size}},
                                                      .inputs = config.ffn_size,
                                                      .bias = config.has_mlp_bias(),
                                                      .deviation = output_deviation(config)},
                                          parts.groups);
  }

  Variable forward(Pass& pass, const Variable& input) override {
    const Variable activated =
        ops::activation(pass, (*up_)(pass, input), activation_.kind, activation_.gated);
    return (*down_)(pass, (*dropout_)(pass, activated));
  }

 private:
  ActivationChoice activation_;
  Child* up_;
  Child* dropout_;
  Child* down_;
};

}  // namespace

NormShape GptParts::norm(std::string name) const {
  return {.name = std::move(name),
          .width = config.hidden_size,
          .kind = config.norm,
          .epsilon = config.norm_epsilon,
          .bias = config.bias && config.norm == NormKind::Layer};
}

DecoderLayer::DecoderLayer(const std::string& name, const GptParts& parts)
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
