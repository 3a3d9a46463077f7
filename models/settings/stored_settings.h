// Settings as JSON, for a model or method that Hugging Face lacks. The settings are stored under their braid
// config keys, and are checked like a config when they are read back.
#pragma once

#include "megatron_core/config/schema.h"
#include "megatron_core/io/json.h"

namespace braid {

Json to_json(const config::Value& value);
config::Value to_value(const Json& json);

template <class Settings>
Json settings_as_json(Settings settings) {
  config::Schema schema;
  settings.declare(config::Section(schema));
  return to_json(schema.write());
}

// Keys that the JSON lacks keep the values that they have in `settings`.
template <class Settings>
Settings settings_from_json(const Json& json, Settings settings = {}) {
  config::Schema schema;
  settings.declare(config::Section(schema));
  schema.read(to_value(json));
  return settings;
}

}  // namespace braid
