// Longer context on a restored model: the keys for RoPE, the window and the positions can override the
// model's own.
#pragma once

#include "megatron_core/io/json_fwd.h"
#include "models/model.h"

namespace braid {

// Whether a key of the `model` section sets RoPE's base or one of its scalings.
bool is_rope_key(std::string_view key);
// Whether a key of the `model` section, with this value, overrides a restored model's setting.
bool overrides_context(const std::string& key, const Json& value, const Model& restored);
// `keys` maps such keys to their values. Turning one of RoPE's scalings on replaces the model's own.
void override_context(Model& model, const Json& keys);

}  // namespace braid
