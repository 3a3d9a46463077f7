#include "megatron_core/config/changes.h"

#include "megatron_core/config/yaml.h"

namespace braid::config {

// The values go through YAML, so that they are spelled as they will be when a later launch reads them.
std::vector<ResolvedKey> resolved_keys(const Schema& schema) {
  const Value written = parse_yaml(emit_yaml(schema.write()), "");
  std::vector<ResolvedKey> keys;
  for (const Key& key : schema.keys()) {
    keys.push_back({.path = key.path,
                    .value = written.find(key.path)->describe(),
                    .default_value = key.default_value.describe(),
                    .is_changed = schema.is_changed(key.path),
                    .on_resume = key.resume_rule.value_or(OnResume::SameModel),
                    .meaning = key.meaning});
  }
  return keys;
}

Changes changes_since(const Value& before, const std::vector<ResolvedKey>& now) {
  Changes changes;
  for (const ResolvedKey& key : now) {
    const Value* stored = before.find(key.path);
    // A value that braid has derived, or taken from the base model, is no change from the default.
    if (key.on_resume == OnResume::Free || (stored == nullptr && !key.is_changed)) continue;
    const std::string earlier = stored != nullptr ? stored->describe() : key.default_value;
    if (key.meaning ? key.meaning(earlier) == key.meaning(key.value) : earlier == key.value) continue;
    changes[key.on_resume] += fmt::format("\n  {} was {}, and is now {}", key.path, earlier, key.value);
  }
  return changes;
}

}  // namespace braid::config
