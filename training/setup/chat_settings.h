// The settings whose effect depends on what the run's chat template says.
#pragma once

#include "training/config/run_config.h"

namespace braid {

// Sets model.data.chat_template_date, if the template prints a date, as Llama 3.2's does, and the run has
// none yet. Refuses a variable of chat_template_kwargs that the template never reads.
void settle_chat_settings(RunConfig& config, const Tokenizer& tokenizer);

}  // namespace braid
