// The settings of prompt tuning and p-tuning, in the simple form and in NeMo's multi-task form.
#pragma once

#include "megatron_core/data/finetuning/task.h"

namespace braid::prompt {

struct EncoderConfig {
  enum class Kind { Embedding, Mlp, GeluMlp, Lstm };

  Kind kind = Kind::Embedding;
  std::optional<int64_t> hidden;           // default: half the model's width
  std::optional<int64_t> embedding_width;  // default: the model's width
  int64_t layers = 2;
  float dropout = 0;
  float deviation = 0.023F;

  // Declares the encoder's keys that the simple and the multi-task form have in common.
  void declare(const config::Section& p_tuning);
  // The section for the encoder's width keys, which the two forms name differently. Keys in it have no effect
  // if there is no encoder.
  config::Section with_encoder(const config::Section& p_tuning) const;
  // Refuses settings that make no encoder.
  const EncoderConfig& checked() const;
};

// Method::scheme for a table of tasks. A table has config keys of its own, and is not a value of peft_scheme.
inline constexpr std::string_view kTasksScheme = "multi-task prompt";
inline constexpr double kPromptSizeLimit = 1 << 16;

struct TasksConfig {
  enum class Style { Unset, PromptTuning, PTuning };

  Style style = Style::Unset;
  std::vector<TaskTemplate> templates;
  std::vector<std::string> new_tasks, existing_tasks;
  std::optional<std::string> restore_path;
  std::vector<std::string> init_methods;
  std::vector<std::optional<std::string>> init_texts;
  EncoderConfig encoder{.kind = EncoderConfig::Kind::GeluMlp};

  // `why_no_tasks` says why the run has no table of tasks.
  void declare(const config::Section& model, const config::Reason& why_no_tasks);

  bool is_used() const {
    return style != Style::Unset || !templates.empty() || !new_tasks.empty() || restore_path;
  }
  // The encoder that a new task gets.
  EncoderConfig new_encoder() const { return style == Style::PTuning ? encoder : EncoderConfig{}; }
};

}  // namespace braid::prompt
