// How a run's settings differ from those that an earlier launch wrote to its config.yaml.
#pragma once

#include "megatron_core/config/schema.h"

namespace braid::config {

// A key and its final value. Unlike a Key, a ResolvedKey may outlive the schema.
struct ResolvedKey {
  std::string path;
  std::string value, default_value;  // as Value::describe gives them
  bool is_changed = false;           // the user has set the key to something other than its default
  OnResume on_resume = OnResume::SameModel;
  std::function<std::string(const std::string&)> meaning;
};

std::vector<ResolvedKey> resolved_keys(const Schema& schema);

// The changed keys, grouped by their resume rule; keys whose rule is Free are left out. A rule's text has a
// line for each key, and each line begins with a line break. A key that `before` lacks came with a later
// version of braid, so the earlier launch ran with that key's default.
using Changes = std::map<OnResume, std::string>;
Changes changes_since(const Value& before, const std::vector<ResolvedKey>& now);

}  // namespace braid::config
