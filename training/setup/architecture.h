// How a stored model's architecture and a config's own keys come together.
#pragma once

#include "models/hf/stored_model.h"
#include "training/config/settings.h"

namespace braid {

// The stored architecture takes the place of the config's. A key that the config sets must agree with the
// stored model, or override its context; any other is refused. What config.json says about training becomes
// the default of the keys for it.
void adopt_architecture(hf::StoredModel& base, Settings& settings, Console& console);

}  // namespace braid
