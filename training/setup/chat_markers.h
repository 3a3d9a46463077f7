// Finds the markers of a chat that a base has not learned. A model cannot learn to stop at a marker that is
// no token of its own, or whose row is frozen and equal to another token's.
#pragma once

#include "megatron_core/data/run_data.h"
#include "models/hf/stored_weights.h"

namespace braid {

// The markers in the template, such as <|im_end|>, that are no tokens. Empty if the template ends an answer
// with a token already, so that its other markers may be meant as text.
std::vector<std::string> missing_markers(const std::string& chat_template, const Tokenizer& tokenizer);

// The added tokens whose rows in the base have never been trained, and that the training samples have in
// `part`: their ids or their labels.
std::vector<std::string> untrained_markers(const Tokenizer& tokenizer, const hf::StoredWeights& base,
                                           const RunData& data, std::vector<int32_t> Sample::* part);

}  // namespace braid
