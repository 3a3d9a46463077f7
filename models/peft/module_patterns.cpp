#include "models/peft/module_patterns.h"

#include <algorithm>

#include "megatron_core/support/text.h"
#include "megatron_core/text/regex.h"

namespace braid::peft {
namespace {

bool is_targeted(const Json& config, const Projection& first) {
  if (!first.parameter.empty())
    return names_module(config.value("target_parameters", Json()), first.parameter);
  if (config.value("target_modules", Json()) == "all-linear")
    return !first.is_output_layer() && !names_module(config.value("exclude_modules", Json()), first.module);
  return targets_module(config, first.module, first.layer);
}

}  // namespace

bool targets_module(const Json& config, const std::string& path, int64_t layer) {
  const Json targets = config.value("target_modules", Json());
  if (names_module(config.value("exclude_modules", Json()), path) || !names_module(targets, path))
    return false;
  // peft does not apply layers_to_transform to a module that target_modules names by its whole path.
  const Json layers = config.value("layers_to_transform", Json());
  return layers.empty() || std::count(layers.begin(), layers.end(), layer) > 0 ||
         std::count(targets.begin(), targets.end(), path) > 0;
}

bool names_module(const Json& names, const std::string& path) {
  if (names.is_string()) return Regex("^(?:" + names.get<std::string>() + ")$").is_found_in(path);
  return std::any_of(names.begin(), names.end(),
                     [&](const Json& ending) { return path_ends_with(path, ending.get<std::string>()); });
}

std::vector<Projections> targeted_modules(const Json& config, const BaseModel& base, bool may_be_none) {
  std::vector<Projections> modules = base.modules();
  std::erase_if(modules, [&](const Projections& module) {
    return !is_targeted(config, module.front()) || base.is_saved(module.front().module);
  });
  if (modules.empty() && !may_be_none) {
    refuse("target_modules = {:.200} matches no linear layer of {}. Is this adapter for another base model?",
           config.value("target_modules", Json()).dump(), base.name);
  }
  return modules;
}

Json setting_for(const StoredAdapter& stored, const char* setting, const char* patterns,
                 const std::string& path) {
  const Json& config = stored.config;
  const Json entries = config.value(patterns, Json());
  std::vector<std::string> keys;
  for (const auto& item : entries.items()) keys.push_back(item.key());
  if (stored.pattern_order.contains(patterns)) keys = stored.pattern_order.at(patterns);
  for (const std::string& key : keys) {
    if (Regex("^(.*\\.)?(" + key + ")$").is_found_in(path)) return entries.at(key);
  }
  return config.value(setting, Json(8));  // peft's default for both r and lora_alpha
}

std::set<std::string> endings_of(const std::set<std::string>& paths, const BaseModel& base) {
  // A short ending may also name another tower's modules, and peft takes an MLP's to mean the routed experts
  // too.
  if (base.files.names.has_other_modules || base.model.shape().experts > 0) return paths;
  const auto names_no_other = [&](const std::string& ending) {
    return std::ranges::none_of(base.projections, [&](const Projection& other) {
      return path_ends_with(other.module, ending) && !paths.contains(other.module);
    });
  };
  std::set<std::string> endings;
  for (const std::string& path : paths) {
    std::vector<std::string> names = split(path, '.');
    std::string ending = names.back();
    for (names.pop_back(); !names_no_other(ending); names.pop_back()) ending.insert(0, names.back() + ".");
    endings.insert(ending);
  }
  return endings;
}

}  // namespace braid::peft
