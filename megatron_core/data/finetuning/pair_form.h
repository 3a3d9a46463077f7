// A preference pair: a prompt, with a chosen and a rejected answer, as texts or as messages.
#pragma once

#include "megatron_core/data/records/fields.h"
#include "megatron_core/text/chat/chat_template.h"

namespace braid {

struct PairFormat {
  std::optional<bool> applies_chat_template;  // as in ExampleFormat
  std::vector<int32_t> opening;               // the tokens before a plain text
  bool add_eos = true;
};

// Returns the prompt with the chosen answer, and the prompt with the rejected one. As in TRL, each is
// tokenized whole, and scored from where either parts from the prompt alone.
std::vector<ScoredTokens> read_pair(Fields& record, const PairFormat& format, const Tokenizer& tokenizer,
                                    const ChatTemplate& chat, std::set<std::string>& notes);

}  // namespace braid
