// What a run's tasks score, where its config does not say. KeptDefaults does not reach into lists.
#pragma once

#include "training/config/run_config.h"

namespace braid {

// A task inherits model.answer_only_loss, unless the run has scored it otherwise: under the first encoding it
// scored all of its text, and a finished run's table says what it scored.
void keep_scoring_of_tasks(const config::Schema& schema, RunConfig& config);

}  // namespace braid
