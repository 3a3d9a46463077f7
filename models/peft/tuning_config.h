// The settings of every way to tune a frozen base.
#pragma once

#include "models/peft/base_parts.h"
#include "models/peft/methods/prompt/prompt_config.h"
#include "models/peft/scheme.h"

namespace braid {

struct TuningConfig {
  static constexpr std::string_view kNone = "none", kQlora = "qlora";

  std::string_view scheme = kNone;
  std::optional<std::string> restore_from_path;
  std::optional<bool> o2;
  std::optional<bool> quantizes_base;
  peft::BaseParts parts;
  std::vector<int64_t> added_tokens;  // no key: the ids of model.tokenizer.added_tokens
  // Copies of a TuningConfig share the same Scheme objects.
  std::vector<std::shared_ptr<peft::Scheme>> schemes = peft::all_schemes();
  prompt::TasksConfig tasks;

  // `method` refers to the variable in which the run will later keep its PEFT method. Which keys have an
  // effect depends on that method, because a restored adapter brings its own.
  void declare(const config::Section& model, const peft::MethodPointer& method,
               const config::Condition& is_fp32);
  bool is_used() const { return scheme != kNone || restore_from_path || tasks.is_used(); }
  std::string_view method_name() const { return scheme == kQlora ? "lora" : scheme; }
  // The parts that a new adapter trains, with the added tokens.
  peft::BaseParts parts_in_effect() const;
  // Quantizes the base, and unties its output layer, if the settings ask for that.
  void prepare_base(Model& base) const;
  // Null if no scheme has that name.
  const peft::Scheme* find(std::string_view name) const;
  // The scheme under which a stored result of the scheme `name` continues.
  std::string_view restored_as(std::string_view name) const;
};

}  // namespace braid
