#include "models/settings/layer_variants.h"

#include <algorithm>

#include "models/settings/model_shape.h"

namespace braid {
namespace {

bool marks(const LayerPattern& pattern, int64_t layer, int64_t layers, bool marks_periods_last) {
  if (std::ssize(pattern) == layers)
    return pattern[layer] == 1 || (pattern[layer] > 1 && !marks_periods_last);
  return !pattern.empty() && ((layer + 1) % pattern.front() == 0) == marks_periods_last;
}

void declare_delta_net(DeltaNetShape& shape, const config::Section& keys) {
  const auto size = [&](const char* name, int64_t& field, const char* help) {
    keys.key(name, field, help).at_least(1).below(ModelShape::kCountLimit);
  };
  size("linear_num_key_heads", shape.key_heads, "A delta net's query and key heads.");
  size("linear_num_value_heads", shape.value_heads, "A delta net's value heads.");
  size("linear_key_head_dim", shape.key_size, "Width of a delta net's query and key heads.");
  size("linear_value_head_dim", shape.value_size, "Width of a delta net's value heads.");
  size("linear_conv_kernel_dim", shape.taps, "The tokens that a delta net's convolution spans.");
}

}  // namespace

void check_layer_pattern(const LayerPattern& pattern, const char* key, int64_t layers) {
  const bool is_period = pattern.size() == 1 && pattern.front() > 0;
  if (pattern.empty() || is_period || (std::ssize(pattern) == layers && std::ranges::max(pattern) <= 1))
    return;
  config::conflict({std::string("model.") + key, "model.num_layers"},
                   "{} must be a period, or have a 0 or a 1 for each of the {} layers", key, layers);
}

void LayerVariants::declare(const config::Section& fixed, const config::Section& rope) {
  fixed
      .key("window_size", window_size,
           "A sliding window, as [N, 0]: a token sees N earlier ones and itself. [-1, 0] is no window.")
      .at_least(-1)
      .below(ModelShape::kSizeLimit);
  const config::Section of_window = fixed.unused_if([this] { return window() == 0; }, "there is no window");
  of_window
      .key("window_attn_skip_freq", windowed,
           "N: every Nth layer has no window. Or a list, with 1 for each windowed layer. Default: all are "
           "windowed.")
      .at_least(0);
  rope.unused_if([this] { return window() == 0; }, "there is no window")
      .key("rotary_local_base", local_rotary_base,
           "Windowed layers have unscaled RoPE with this base. Default: as the others.")
      .at_least(1);
  rope.key("no_rope_freq", without_rope,
           "N: every Nth layer has no RoPE. Or a list, with 1 for each such layer.")
      .at_least(0);
  rope.key("rotary_interleaved", interleaves_rope,
           "RoPE pairs neighbouring features, in place of a head's two halves.");
  fixed
      .key("linear_attention_freq", delta_nets,
           "N: every Nth layer has attention, and the rest gated delta nets. Or a list, with 1 for each "
           "delta net.")
      .at_least(0);
  declare_delta_net(
      delta_net, fixed.unused_if([this] { return delta_nets.empty(); }, "linear_attention_freq is not set"));

  const auto factor = [&](const char* name, auto& field, const char* help) {
    fixed.key(name, field, help).at_least(1e-9).below(1e9);
  };
  factor("softmax_scale", score_scale, "The factor on attention's scores. Default: 1 / sqrt(kv_channels).");
  factor("residual_multiplier", branch_factor, "The factor on each residual branch.");
  factor("embedding_multiplier", embedding_factor, "The factor on the embeddings.");
  factor("logits_scaling", logit_divisor, "The logits are divided by this.");
  fixed.key("attn_logit_softcapping", score_cap, "Attention's scores become c tanh(score / c). 0 is off.")
      .at_least(0)
      .below(1e9);
  fixed.key("final_logit_softcapping", logit_cap, "The logits become c tanh(logit / c). 0 is off.")
      .at_least(0)
      .below(1e9);
  fixed.key("attention_output_gate", gates_attention,
            "Multiply attention's output by a sigmoid gate, from the query's projection.");
  fixed.key("qk_layernorm_across_heads", norms_whole_qk,
            "An RMSNorm on the whole query projection, and one on the key's.");
  fixed.key("layernorm_zero_centered_gamma", has_zero_centered_gains, "A norm's gain is 1 + its weight.");
  fixed.choice(
      "norm_placement", norms,
      {{"before", NormPlacement::Before}, {"after", NormPlacement::After}, {"both", NormPlacement::Both}},
      "Whether a residual branch has a norm on its input, on its output, or on both.");
  fixed.key("parallel_residual", has_parallel_branches, "Attention and the MLP both read the layer's input.");
  fixed.key("apply_embedding_scaling", scales_embeddings,
            "Multiply the token embeddings by sqrt(hidden_size).");
}

void LayerVariants::check(int64_t layers) const {
  if (window_size.size() > 2 || (window_size.size() == 2 && window_size.back() > 0))
    config::conflict({"model.window_size"}, "attention is causal, so the window must be [N, 0]");
  check_layer_pattern(windowed, "window_attn_skip_freq", layers);
  check_layer_pattern(without_rope, "no_rope_freq", layers);
  check_layer_pattern(delta_nets, "linear_attention_freq", layers);
  if (!delta_nets.empty() && delta_net.value_heads % delta_net.key_heads != 0) {
    config::conflict({"model.linear_num_key_heads", "model.linear_num_value_heads"},
                     "a delta net's {} key heads do not divide its {} value heads", delta_net.key_heads,
                     delta_net.value_heads);
  }
}

int64_t LayerVariants::window_of(int64_t layer, int64_t layers) const {
  return windowed.empty() || marks(windowed, layer, layers, false) ? window() : 0;
}

bool LayerVariants::has_rope(int64_t layer, int64_t layers) const {
  return !marks(without_rope, layer, layers, true);
}

bool LayerVariants::is_delta_net(int64_t layer, int64_t layers) const {
  return marks(delta_nets, layer, layers, false);
}

}  // namespace braid
