// The Hugging Face architectures that braid's GPT can stand for.
#pragma once

#include "models/gpt_config.h"

namespace braid::hf {

// `Braid` is for what none of the others can express. It has Llama's tensor names.
enum class Family { Gpt2, Llama, Mistral, Qwen2, Qwen3, Braid };

struct FamilyNames {
  Family family;
  const char* model_type;
  const char* architecture;
};

const FamilyNames& names_of(Family family);
Family family_named(const std::string& model_type);

// A model as a family stores it. Where the family cannot leave out a bias that the model lacks, `config` has
// it, and it is written as zeros.
struct StoredModel {
  Family family = Family::Braid;
  GptConfig config;
  // Of a model that was read from files.
  std::optional<int64_t> sliding_window;
  std::optional<std::string> original_config, generation_config;  // JSON
  std::optional<std::string>
      chat_template;  // one that the model was trained with in place of its tokenizer's

  // braid has no sliding window, and up to the window's length it needs none.
  void check_window(int64_t sequence_length) const;
};

StoredModel stored_as(const GptConfig& config);

}  // namespace braid::hf
