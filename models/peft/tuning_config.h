// The settings of every way to tune a frozen base.
#pragma once

#include "models/peft/methods/bottleneck.h"
#include "models/peft/methods/lora.h"
#include "models/peft/methods/prompt/prompt_config.h"
#include "models/peft/methods/selective.h"

namespace braid {

struct TuningConfig {
  peft::Scheme scheme = peft::Scheme::None;
  std::optional<std::string> restore_from_path;
  bool o2 = false;
  peft::LoraConfig lora;
  peft::BottleneckConfig bottleneck;
  peft::LayerSelection ia3_layers;
  peft::SelectiveConfig selective;
  prompt::LeadingPromptConfig leading;
  prompt::TasksConfig tasks;

  void declare(const config::Section& model);

  bool is_used() const { return scheme != peft::Scheme::None || restore_from_path || tasks.is_used(); }
  // Why the key at this path has no effect with that method; null if it has one, or is none of these.
  const char* why_unused(std::string_view path, peft::Scheme method) const;
};

const char* name_of(peft::Scheme scheme);

}  // namespace braid
