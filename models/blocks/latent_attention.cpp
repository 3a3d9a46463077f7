#include "models/blocks/latent_attention.h"

#include <numeric>

#include "parallel/layers/regions.h"
#include "parallel/layers/score_probe.h"

namespace braid {
namespace {

ops::HeadLayout padded_heads(const BlockParts& parts, const LatentShape& shape) {
  const int64_t heads = parts.config.heads / parts.groups.tensor().size();
  return {heads, heads, std::max(parts.config.head_size, shape.value_size)};
}

}  // namespace

LatentAttention::LatentAttention(const std::string& name, const BlockParts& parts, const LatentShape& shape)
    : name_(name),
      parts_(parts),
      shape_(shape),
      heads_(padded_heads(parts, shape)),
      rotary_keys_({.query_heads = parts.config.heads,
                    .key_heads = 1,
                    .head_size = shape.rotary_size,
                    .copy_for_each_query = true,
                    .is_whole = true},
                   parts.groups),
      block_(std::gcd(std::gcd(parts.config.head_size, shape.rotary_size), shape.value_size)) {
  using enum LinearRole;
  const GptConfig& config = parts.config;
  const RankGroups& groups = parts.groups;
  const auto linear = [&](const char* suffix, int64_t outputs, int64_t inputs, bool bias, LinearRole role) {
    return LinearShape{{{name + suffix, outputs}},
                       inputs,
                       bias,
                       role == AttentionOutput ? parts.output_deviation() : config.init_deviation,
                       {role}};
  };
  const auto add_norm = [&](const char* suffix, int64_t width) {
    return &add_child<Norm>(NormShape{name + suffix, width, NormKind::RootMeanSquare, 1e-6F}, groups);
  };
  const int64_t hidden = config.hidden_size, query_width = config.heads * config.head_size;
  if (shape.query_rank > 0) {
    query_latent_ =
        &add_child<ResidentLinear>(linear(".q_a_proj", shape.query_rank, hidden, config.bias, Query), groups);
    query_norm_ = add_norm(".q_a_layernorm", shape.query_rank);
  }
  queries_ = &add_child<ColumnParallelLinear>(
      shape.query_rank > 0 ? linear(".q_b_proj", query_width, shape.query_rank, false, Query)
                           : linear(".q_proj", query_width, hidden, false, Query),
      groups);
  LinearShape down =
      linear(".kv_a_proj_with_mqa", shape.key_rank + shape.rotary_size, hidden, config.bias, Key);
  down.outputs.front().turns = {shape.key_rank, shape.rotary_size};
  key_latent_ = &add_child<ResidentLinear>(down, groups);
  key_norm_ = add_norm(".kv_a_layernorm", shape.key_rank);
  const int64_t plain_size = config.head_size - shape.rotary_size;
  LinearShape up = linear(".kv_b_proj", config.heads * (plain_size + shape.value_size), shape.key_rank, false,
                          QueryKeyValue);
  up.outputs.front().turns = {plain_size, shape.value_size};
  keys_and_values_ = &add_child<ColumnParallelLinear>(up, groups);
  probe_ = &add_child<ScoreProbe>(heads_, load().rules);
  output_ = &add_child<RowParallelLinear>(
      linear(".o_proj", hidden, config.heads * shape.value_size, config.bias, AttentionOutput), groups);
  order_blocks();
}

// The projections are [queries | keys and values | rotary keys], head by head. RoPE's kernel turns the start
// of a head, so the rotary features move there, in queries and keys alike.
void LatentAttention::order_blocks() {
  const int64_t heads = heads_.query_heads, padded = heads_.head_size / block_;
  const int64_t rotary = shape_.rotary_size / block_, value = shape_.value_size / block_;
  const int64_t plain = parts_.config.head_size / block_ - rotary;
  to_packed_.assign(3 * heads * padded, -1);
  to_values_.resize(heads * value);
  const auto place = [](std::vector<int32_t>& sources, int64_t to, int64_t from, int64_t count) {
    std::iota(sources.begin() + to, sources.begin() + to + count, static_cast<int32_t>(from));
  };
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t query = head * (plain + rotary), key = heads * (plain + rotary) + head * (plain + value);
    place(to_packed_, head * padded, query + plain, rotary);
    place(to_packed_, head * padded + rotary, query, plain);
    place(to_packed_, (heads + head) * padded, heads * (2 * plain + rotary + value) + head * rotary, rotary);
    place(to_packed_, (heads + head) * padded + rotary, key, plain);
    place(to_packed_, (2 * heads + head) * padded, key + plain, value);
    place(to_values_, head * value, head * padded, value);
  }
}

Variable LatentAttention::forward(Pass& pass, const Variable& input) {
  const GptConfig& config = parts_.config;
  const Variable queries = (*queries_)(
      pass, query_latent_ != nullptr ? (*query_norm_)(pass, (*query_latent_)(pass, input)) : input);
  const auto latent =
      ops::split_columns(pass, (*key_latent_)(pass, input), {shape_.key_rank, shape_.rotary_size});
  const Variable keys_and_values = (*keys_and_values_)(pass, (*key_norm_)(pass, latent[0]));
  const Variable rotary_key =
      enter_region(pass, ops::reshape(pass, latent[1], input.value.rows()), parts_.groups);
  const Variable projected =
      ops::join_columns(pass, {queries, keys_and_values, rotary_keys_(pass, rotary_key)});
  const Variable packed = ops::rotate(pass, ops::pick_blocks(pass, projected, block_, to_packed_), heads_,
                                      parts_.rotary->covering(pass), config.variants.interleaves_rope);
  const kernel::DropoutMask dropout = ops::dropout_mask(pass, name_, config.attention_dropout,
                                                        parts_.groups.tensor().rank() * heads_.query_heads);
  const Variable attended = ops::attention(pass, (*probe_)(pass, packed), heads_, dropout, load().rules);
  return (*output_)(pass, ops::pick_blocks(pass, attended, block_, to_values_));
}

AttentionLoad LatentAttention::load() const {
  kernel::ScoreRules rules = score_rules(parts_);
  rules.scale = rules.scale_for(parts_.config.head_size);
  return {.heads = parts_.config.heads,
          .key_heads = parts_.config.heads,
          .head_size = heads_.head_size,
          .rules = rules};
}

}  // namespace braid
