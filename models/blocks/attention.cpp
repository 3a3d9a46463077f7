#include "models/blocks/attention.h"

#include "parallel/layers/linear.h"

namespace braid {

SelfAttention::SelfAttention(const std::string& name, const BlockParts& parts) : name_(name), parts_(parts) {
  const GptConfig& config = parts.config;
  const int64_t query_width = config.heads * config.head_size;
  const int64_t key_width = config.key_heads * config.head_size;
  const LinearShape qkv{.outputs = {{name + ".q_proj", query_width},
                                    {name + ".k_proj", key_width},
                                    {name + ".v_proj", key_width}},
                        .inputs = config.hidden_size,
                        .bias = config.has_qkv_bias(),
                        .deviation = config.init_deviation,
                        .roles = {LinearRole::Query, LinearRole::Key, LinearRole::Value}};
  qkv_ = &add_child<ColumnParallelLinear>(qkv, parts.groups);
  if (config.qk_norm) {
    query_norm_ = &add_head_norm(name + ".q_norm");
    key_norm_ = &add_head_norm(name + ".k_norm");
  }
  const LinearShape output{.outputs = {{name + ".o_proj", config.hidden_size}},
                           .inputs = query_width,
                           .bias = config.bias,
                           .deviation = parts.output_deviation(),
                           .roles = {LinearRole::AttentionOutput}};
  output_ = &add_child<RowParallelLinear>(output, parts.groups);
}

Variable SelfAttention::forward(Pass& pass, const Variable& input) {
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

Norm& SelfAttention::add_head_norm(const std::string& name) {
  NormShape shape = parts_.norm(name);
  shape.width = parts_.config.head_size;
  shape.per_head = true;
  return add_module<Norm>(shape, parts_.groups);
}

}  // namespace braid
