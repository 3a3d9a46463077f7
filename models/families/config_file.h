// Reading and writing the settings of a config.json, with errors that name the setting.
#pragma once

#include "megatron_core/io/json.h"
#include "models/gpt_config.h"

namespace braid::families {

// Refuses a setting that is not `value`. An absent or null setting passes.
void require_setting(const Json& file, const char* key, const Json& value);

// The read_ functions return `fallback` for an absent or null setting. A fallback of 0 makes it required.
int64_t read_size(const Json& file, const char* key, int64_t fallback,
                  int64_t limit = ModelShape::kSizeLimit);
double read_positive(const Json& file, const char* key, double fallback);
ActivationKind read_activation(const Json& file, const char* key, const char* fallback);
const char* activation_name(ActivationKind kind);

// transformers 4 has rope_theta and rope_scaling, and transformers 5 has both in rope_parameters. Either form
// is read, and both are written.
RotaryConfig read_rotary(const Json& file);
void write_rotary(const RotaryConfig& rotary, Json& file);

}  // namespace braid::families
