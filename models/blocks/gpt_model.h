// The GPT: embeddings, pre-norm transformer layers, and a head that gives the loss.
#pragma once

#include "models/gpt_config.h"
#include "models/stage.h"

namespace braid {

MakeArchitecture gpt(const GptConfig& config);

inline void inspect_model(const GptConfig& config, const Inspection& body) {
  inspect_model(gpt(config), config.layers, body);
}
inline std::vector<LogicalTensor> logical_tensors(const GptConfig& config) {
  return logical_tensors(gpt(config), config.layers);
}

}  // namespace braid
