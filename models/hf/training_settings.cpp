#include "models/hf/training_settings.h"

#include "models/families/config_file.h"

namespace braid::hf {
namespace {

Json text_settings(const StoredModel& stored) {
  const Json file = Json::parse(stored.original_config.value_or("{}"));
  return families::read_object(file, "text_config", file);
}

double balance_coefficient(const Json& file) {
  return get_or(file, "router_aux_loss_coef", RouterTraining::kUsualBalance);
}

}  // namespace

Json settings_for_new_weights(const StoredModel& stored) {
  constexpr double kBiasRate = 1e-3;  // DeepSeek-V3's
  const Json file = text_settings(stored);
  Json keys = Json::object();
  const auto take = [&](const char* setting, const char* key) {
    if (const auto value = get_optional<double>(file, setting)) keys[key] = *value;
  };
  take("initializer_range", "init_method_std");
  take(families::name_in(file, "attention_dropout", "attn_pdrop"), "attention_dropout");
  take(families::name_in(file, "hidden_dropout", "resid_pdrop"), "hidden_dropout");
  const double on_branches = keys.value("hidden_dropout", 0.0);
  if (get_or(file, "embd_pdrop", on_branches) != on_branches) keys["hidden_dropout"] = nullptr;

  const GptConfig& config = stored.model.config;
  if (config.mixture.has_choice_bias) {
    keys["moe_router_bias_update_rate"] = kBiasRate;
  } else if (config.experts > 0) {
    keys["moe_aux_loss_coeff"] = balance_coefficient(file);
  }
  return keys;
}

Json settings_for_stored_weights(const StoredModel& stored) {
  const Json file = text_settings(stored);
  const GptConfig& config = stored.model.config;
  if (config.experts == 0 || config.mixture.has_choice_bias || !get_or(file, "output_router_logits", false))
    return Json::object();
  return {{"moe_aux_loss_coeff", balance_coefficient(file)}};
}

}  // namespace braid::hf
