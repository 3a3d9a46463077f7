#include "models/settings/shape_difference.h"

#include <cmath>

#include "models/settings/stored_settings.h"

namespace braid {
namespace {

// Gives each layer its own entry. A pattern that does not fit the layers stays as it is.
void spell_out(LayerPattern& pattern, int64_t layers, const std::function<bool(int64_t)>& is_marked) {
  if (std::ssize(pattern) != layers && (pattern.size() > 1 || pattern == LayerPattern{0})) return;
  LayerPattern each;
  for (int64_t layer = 0; layer < layers; ++layer) each.push_back(is_marked(layer) ? 1 : 0);
  pattern = each;
}

// The settings in one spelling, with every default that depends on other settings filled in.
Json spelled_out(const GptShape& given) {
  GptShape shape = given;
  LayerVariants& variants = shape.variants;
  const int64_t layers = shape.layers;
  spell_out(variants.windowed, layers, [&](int64_t layer) { return given.window_of(layer) > 0; });
  spell_out(variants.without_rope, layers,
            [&](int64_t layer) { return !given.variants.has_rope(layer, layers); });
  spell_out(variants.delta_nets, layers, [&](int64_t layer) { return given.is_delta_net(layer); });
  spell_out(shape.mixture.sparse_layers, layers, [&](int64_t layer) { return given.is_sparse(layer); });
  variants.window_size = {variants.window() - 1, 0};
  variants.score_scale = static_cast<float>(variants.score_scale.value_or(1 / std::sqrt(shape.head_size)));
  variants.has_zero_centered_gains = shape.norm.is_zero_centered = given.has_zero_centered_gains();
  if (shape.norm.kind != NormKind::Layer) shape.norm.is_zero_centered = false;
  shape.rotary.amplitude = shape.rotary.amplitude_or_default();
  shape.qkv_bias = shape.has_qkv_bias();
  shape.mlp_bias = shape.has_mlp_bias();
  if (shape.openai_gelu && shape.activation == ActivationChoice{})
    shape.activation.kind = ActivationKind::GeluTanh;
  shape.openai_gelu = false;
  const RouterRule rule = shape.mixture.rule();
  shape.mixture.normalizes_sigmoids = rule.renormalizes;
  shape.mixture.groups_kept = rule.groups_kept;
  shape.mixture.group_scorers = rule.group_scorers;
  return settings_as_json(shape);
}

}  // namespace

bool is_shape_key(const std::string& name) {
  static const Json defaults = settings_as_json(GptShape());
  return defaults.contains(name);
}

// A key differs if the keys together change its setting. Failing that, it differs if it changes another
// setting, as openai_gelu changes the activation.
Json differing_keys(const GptShape& restored, Json keys) {
  // Where every layer is sparse and the experts' width is given, the MLP's width describes nothing.
  if (!restored.has_mlp() && keys.contains("moe_ffn_hidden_size")) keys.erase("ffn_hidden_size");
  const Json own = spelled_out(restored), asked = spelled_out(settings_from_json(keys, restored));
  Json differing = Json::object();
  if (own == asked) return differing;
  for (const auto& item : keys.items()) {
    if (own[item.key()] != asked[item.key()]) differing[item.key()] = own[item.key()];
  }
  if (!differing.empty()) return differing;
  for (const auto& item : keys.items()) {
    if (spelled_out(settings_from_json({{item.key(), item.value()}}, restored)) != own)
      differing[item.key()] = own[item.key()];
  }
  return differing;
}

}  // namespace braid
