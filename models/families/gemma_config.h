// The settings of config.json that Gemma 2, 3 and 4 share: norms on both ends of each branch, scaled and tied
// embeddings, and a window on most layers.
#pragma once

#include "models/families/llama_config.h"

namespace braid::families {

// Gemma's defaults for the sizes that its generations have in common.
LlamaDefaults gemma_defaults(int64_t vocabulary_size, int64_t max_positions);
void read_gemma_config(const Json& file, const LlamaDefaults& defaults, GptShape& model);
Json write_gemma_config(const GptConfig& config);

// A soft cap, which a null turns off.
double read_cap(const Json& file, const char* key, double usual);
Json write_cap(double cap);

}  // namespace braid::families
