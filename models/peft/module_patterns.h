// How an adapter_config.json names modules: reading peft's patterns, and writing short ones.
#pragma once

#include <set>

#include "megatron_core/io/json.h"
#include "models/peft/base_model.h"
#include "models/peft/stored_adapter.h"

namespace braid::peft {

// `names` is a list of endings, or a regular expression for the whole path, or null.
bool names_module(const Json& names, const std::string& path);
// Whether target_modules, exclude_modules and layers_to_transform select a module.
bool targets_module(const Json& config, const std::string& path, int64_t layer);
// The linear modules that those settings and target_parameters select. Unless `may_be_none`, refuses a config
// that targets none.
std::vector<Projections> targeted_modules(const Json& config, const BaseModel& base,
                                          bool may_be_none = false);
// A module's entry in rank_pattern or alpha_pattern, or else the setting that applies to all modules.
Json setting_for(const StoredAdapter& stored, const char* setting, const char* patterns,
                 const std::string& path);

// The shortest endings that name these modules and no other.
std::set<std::string> endings_of(const std::set<std::string>& paths, const BaseModel& base);

}  // namespace braid::peft
