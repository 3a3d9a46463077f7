// Whether keys of the `model` section describe a restored model, however they spell its settings.
#pragma once

#include "megatron_core/io/json_fwd.h"
#include "models/settings/gpt_config.h"

namespace braid {

// Whether a key of the `model` section is a part of the architecture.
bool is_shape_key(const std::string& name);

// `keys` maps such keys to values. Returns those that would make another model of `restored`, each with the
// value that `restored` has.
Json differing_keys(const GptShape& restored, Json keys);

}  // namespace braid
