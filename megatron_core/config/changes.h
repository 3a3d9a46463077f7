// How a run's settings differ from those that an earlier launch wrote to its config.yaml.
#pragma once

#include "megatron_core/config/schema.h"

namespace braid::config {

// A key and its final value. Unlike a Key, it may outlive the schema.
struct ResolvedKey {
  std::string path;
  std::string value, default_value;  // as Value::describe gives them
  bool is_changed = false;           // the user has set it, to something other than its default
  OnResume on_resume = OnResume::SameModel;
  std::function<std::string(const std::string&)> meaning;
};

std::vector<ResolvedKey> resolved_keys(const Schema& schema);

// For each rule but Free that any changed key has: a line for each such key, each beginning with a line
// break. A key that `before` lacks came with a later version of braid, so the earlier launch ran with its
// default.
using Changes = std::map<OnResume, std::string>;
Changes changes_since(const Value& before, const std::vector<ResolvedKey>& now);

}  // namespace braid::config
