#include "training/setup/architecture.h"

#include "megatron_core/support/text.h"
#include "models/context_overrides.h"
#include "models/stored_settings.h"

namespace braid {

void adopt_architecture(hf::StoredModel& base, Settings& settings, Console& console) {
  const config::Schema& schema = settings.schema;
  const config::Value given = schema.write();
  std::vector<const config::Key*> changed;
  for (const config::Key& key : schema.keys()) {
    if (schema.is_changed(key.path)) changed.push_back(&key);
  }
  settings.config.model.adopt(base.model);
  Json overrides = Json::object();
  for (const config::Key* key : changed) {
    const config::Value& value = *given.find(key->path);
    const std::string name(last_name(key->path)), before = key->write().describe();
    if (key->path != "model." + name || value.describe() == before ||
        !overrides_context(name, to_json(value), base.model))
      continue;
    overrides[name] = to_json(value);
    console.line(fmt::format("note: {} overrides the model's {}", key->path, before));
  }
  if (!overrides.empty()) {
    override_context(base.model, overrides);
    hf::require_recordable(base);
    settings.config.model.adopt(base.model);
  }
  for (const config::Key& key : schema.keys()) {
    const std::string adopted = key.write().describe();
    if (!schema.is_set(key.path) || given.find(key.path)->describe() == adopted) continue;
    console.line(fmt::format("note: {} has no effect: the restored model has {}", key.path, adopted));
  }
}

}  // namespace braid
