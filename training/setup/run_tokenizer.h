// The tokenizer of a run: its model's, its adapter's or its config's, with any new tokens.
#pragma once

#include "models/hf/reshaped_weights.h"
#include "training/setup/resolve.h"

namespace braid {

// The tokenizer, without new tokens. Refuses a config that names another tokenizer than its restored model's.
TokenizerPointer choose_tokenizer(const Settings& settings, ResolvedFiles& files, Console& console);

// Whether `add_tokens` may have something to add.
bool may_add_tokens(const RunConfig& config);
// Adds the config's new tokens and chat markers to `files.tokenizer`, and gives them rows in `files.stored`.
// A plan of a config.json has no tokenizer, and takes every token as new.
void add_tokens(RunConfig& config, ResolvedFiles& files);

// Completes a run's chat markers with those that the base has as untrained tokens, which takes its weights
// and the data. Returns whether the adapter must be made again, to train their rows.
bool settle_chat_markers(RunConfig& config, const ResolvedFiles& files, const hf::StoredWeights* base,
                         const RunData& data);

// A new marker that ends a turn starts as EOS. From the mean row, whose logit is never the highest, a short
// run would not learn to stop.
hf::Likenesses likenesses_of_markers(const RunConfig& config, const Tokenizer& tokenizer);

}  // namespace braid
