// What a config.json says about training, as opposed to the architecture.
#pragma once

#include "megatron_core/io/json_fwd.h"
#include "models/hf/stored_model.h"

namespace braid::hf {

// Both functions give defaults for keys of the `model` section, by those keys' names.

// For a run from random weights: the initialization, dropout and the routers' balancing. A null stands for a
// setting that its key cannot express, so that the run must choose.
Json settings_for_new_weights(const StoredModel& stored);
// For a run from the stored weights: the balance loss, if transformers adds one to this model's loss.
Json settings_for_stored_weights(const StoredModel& stored);

}  // namespace braid::hf
