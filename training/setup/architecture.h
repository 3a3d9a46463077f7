// How a stored model's architecture and a config's own keys come together.
#pragma once

#include "models/hf/stored_model.h"
#include "training/config/settings.h"

namespace braid {

// The stored architecture takes the place of the config's, but for the keys that override its context. A key
// at braid's default overrides nothing, since configs that are written for any model spell such defaults out.
void adopt_architecture(hf::StoredModel& base, Settings& settings, Console& console);

}  // namespace braid
