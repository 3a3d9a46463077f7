// The date of a run whose chat template prints one, as Llama 3.2's does.
#pragma once

#include "training/config/run_config.h"

namespace braid {

// Sets model.data.chat_template_date, if the template needs it and the run has none yet.
void settle_chat_date(RunConfig& config, const Tokenizer& tokenizer);

}  // namespace braid
