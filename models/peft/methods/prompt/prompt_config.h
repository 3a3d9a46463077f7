// The settings of prompt tuning and p-tuning, in the simple form and in NeMo's multi-task form.
#pragma once

#include "megatron_core/data/finetuning/task.h"

namespace braid::prompt {

struct EncoderConfig {
  enum class Kind { Embedding, Mlp, GeluMlp, Lstm };

  Kind kind = Kind::Embedding;
  std::optional<int64_t> hidden;           // default: half the model's width
  std::optional<int64_t> embedding_width;  // default: the model's
  int64_t layers = 2;
  float dropout = 0;
  float deviation = 0.023F;

  // The keys that both forms have.
  void declare(const config::Section& p_tuning);
};

// Virtual tokens before every example.
struct LeadingPromptConfig {
  std::optional<int64_t> tokens;
  std::optional<std::string> init_text;
  int64_t encoded_tokens = 10;
  EncoderConfig encoder{.kind = EncoderConfig::Kind::GeluMlp, .hidden = 1024, .embedding_width = 1024};

  void declare(const config::Section& peft);
};

struct TasksConfig {
  enum class Style { Unset, PromptTuning, PTuning };

  Style style = Style::Unset;
  std::vector<TaskTemplate> templates;
  std::vector<std::string> new_tasks, existing_tasks;
  std::optional<std::string> restore_path;
  std::vector<std::string> init_methods;
  std::vector<std::optional<std::string>> init_texts;
  EncoderConfig encoder{.kind = EncoderConfig::Kind::GeluMlp};

  void declare(const config::Section& model);

  bool is_used() const {
    return style != Style::Unset || !templates.empty() || !new_tasks.empty() || restore_path;
  }
  // What a new task gets.
  EncoderConfig new_encoder() const { return style == Style::PTuning ? encoder : EncoderConfig{}; }
};

}  // namespace braid::prompt
