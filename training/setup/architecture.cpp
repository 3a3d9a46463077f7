#include "training/setup/architecture.h"

#include <algorithm>

#include "megatron_core/support/text.h"
#include "models/hf/training_settings.h"
#include "models/settings/context_overrides.h"
#include "models/settings/shape_difference.h"
#include "models/settings/stored_settings.h"

namespace braid {
namespace {

// The architecture's keys that the config sets, by name.
Json shape_keys_of(const config::Schema& schema) {
  Json keys = Json::object();
  for (const config::Key& key : schema.keys()) {
    const std::string name(last_name(key.path));
    if (key.path != "model." + name || !is_shape_key(name) || !schema.is_set(key.path)) continue;
    if (const Json value = to_json(key.write()); !value.is_null()) keys[name] = value;
  }
  return keys;
}

// Applies those of `keys` that override the model's context.
void apply_overrides(const Json& keys, hf::StoredModel& base, const Settings& settings, Console& console) {
  const Json own = settings_as_json<GptShape>(base.model.config);
  Json overrides = Json::object();
  for (const auto& [name, value] : keys.items()) {
    if (overrides_context(name, value, base.model) &&
        !differing_keys(base.model.config, {{name, value}}).empty())
      overrides[name] = value;
  }
  if (overrides.empty()) return;
  // A run goes on with the model that it began with.
  if (std::ranges::all_of(overrides.items(), [&](const auto& item) {
        const config::Value* began_with = settings.earlier_value("model." + item.key());
        return began_with != nullptr && to_json(*began_with) == item.value();
      })) {
    for (const char* name : {"rotary_local_base", "rotary_attention_factor"}) {
      const config::Value* began_with = settings.earlier_value(std::string("model.") + name);
      if (began_with != nullptr && to_json(*began_with) != own[name])
        overrides.emplace(name, to_json(*began_with));
    }
  } else {
    base.model.fit_overrides(overrides);
  }
  for (const auto& item : overrides.items())
    console.line(fmt::format("note: model.{} overrides the model's {}", item.key(),
                             to_value(own[item.key()]).describe()));
  override_context(base.model, overrides);
}

void refuse_differences(const Json& keys, const std::map<std::string, double>& options, const Model& restored,
                        const Settings& settings) {
  std::string lines;
  const auto add = [&](const std::string& path, const Json& asked, const Json& own) {
    lines += fmt::format("\n  {} = {} ({}), and the model has {}", path, to_value(asked).describe(),
                         settings.origin_of(path), to_value(own).describe());
  };
  for (const Json differing = differing_keys(restored.config, keys); const auto& item : differing.items())
    add("model." + item.key(), keys[item.key()], item.value());
  for (const auto& [name, own] : restored.options) {
    const std::string path = "model.own." + name;
    if (settings.schema.is_set(path) && options.at(name) != own) add(path, options.at(name), own);
  }
  if (lines.empty()) return;
  refuse(
      "the architecture comes from {}, and these keys describe another. Remove them, as with "
      "'~model.KEY'{}:{}",
      settings.config.architecture_from_path ? "model.architecture_from_path" : "the restored model",
      settings.config.architecture_from_path ? ", and edit a copy of that config.json" : "", lines);
}

void take_training_settings(const hf::StoredModel& base, const Settings& settings, Console& console) {
  const Json defaults = settings.config.architecture_from_path ? hf::settings_for_new_weights(base)
                                                               : hf::settings_for_stored_weights(base);
  std::vector<std::string> taken;
  for (const auto& [name, value] : defaults.items()) {
    const config::Key& key = settings.schema.at("model." + name);
    if (settings.schema.is_set(key.path)) continue;
    const config::Value* began_with = settings.earlier_value(key.path);
    if (began_with == nullptr && value.is_null())
      refuse("the settings of config.json for {} differ from each other, and braid has one; set it",
             key.path);
    const std::string before = key.write().describe();
    const config::Value chosen = began_with != nullptr ? *began_with : to_value(value);
    const double number = parse_number(chosen.text).value_or(0);
    if (number < key.least.value_or(number) || (key.limit && number >= *key.limit) || !key.read(chosen))
      refuse("config.json gives {} the value {}, which it cannot have; set it", key.path, chosen.describe());
    if (key.write().describe() != before) taken.push_back(key.path + "=" + key.write().describe());
  }
  if (!taken.empty()) console.line("for this config.json: " + join(taken, " "));
}

void refuse_moving_frozen_bias(const Settings& settings) {
  constexpr const char* kRate = "model.moe_router_bias_update_rate";
  const GptConfig& model = settings.config.model.config;
  const bool is_asked = settings.schema.is_set(kRate) && model.router_training.bias_rate > 0.0 &&
                        settings.earlier_value(kRate) == nullptr;
  if (is_asked && model.mixture.has_choice_bias && settings.config.tuning.is_used())
    config::conflict({kRate, "model.peft.peft_scheme"},
                     "the routers' bias is a part of the frozen base, and cannot move; remove the rate, or "
                     "train all weights");
}

}  // namespace

void adopt_architecture(hf::StoredModel& base, Settings& settings, Console& console) {
  const Json keys = shape_keys_of(settings.schema);
  const std::map<std::string, double> options = settings.config.model.options;
  const std::string earlier_overrides = base.model.context_overrides;
  // Keys that turn something on go first. A scaling replaces the model's own, and so may bring the model in
  // line with the keys that are at braid's defaults.
  Json changed = Json::object();
  for (const auto& [name, value] : keys.items()) {
    if (settings.schema.is_changed("model." + name)) changed[name] = value;
  }
  apply_overrides(changed, base, settings, console);
  apply_overrides(keys, base, settings, console);
  if (base.model.context_overrides != earlier_overrides) hf::require_recordable(base);
  refuse_differences(keys, options, base.model, settings);
  settings.config.model.adopt(base.model);
  take_training_settings(base, settings, console);
  refuse_moving_frozen_bias(settings);
}

}  // namespace braid
