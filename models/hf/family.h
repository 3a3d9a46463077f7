// The Hugging Face architectures that braid's GPT can stand for.
#pragma once

#include "models/gpt/gpt_config.h"

namespace braid::hf {

// `Braid` is for what none of the others can express. It has Llama's tensor names.
enum class Family { Gpt2, Llama, Qwen2, Qwen3, Braid };

struct FamilyNames {
  Family family;
  const char* model_type;
  const char* architecture;
};

const FamilyNames& names_of(Family family);

// A model as a family stores it. Where the family cannot leave out a bias that the model lacks, `config` has
// it, and it is written as zeros.
struct StoredModel {
  Family family;
  GptConfig config;
};

StoredModel stored_as(const GptConfig& config);

}  // namespace braid::hf
