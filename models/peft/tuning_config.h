// The settings of every way to tune a frozen base.
#pragma once

#include "models/peft/methods/prompt/prompt_config.h"
#include "models/peft/scheme.h"

namespace braid {

struct TuningConfig {
  static constexpr std::string_view kNone = "none";

  std::string_view scheme = kNone;
  std::optional<std::string> restore_from_path;
  std::optional<bool> o2;
  // Copies of a TuningConfig share the same Scheme objects.
  std::vector<std::shared_ptr<peft::Scheme>> schemes = peft::all_schemes();
  prompt::TasksConfig tasks;

  // `method` refers to the variable in which the run will later keep its PEFT method. Which keys have an
  // effect depends on that method, because a restored adapter brings its own.
  void declare(const config::Section& model, const peft::MethodPointer& method,
               const config::Condition& is_fp32);
  bool is_used() const { return scheme != kNone || restore_from_path || tasks.is_used(); }
  // Null if no scheme has that name.
  const peft::Scheme* find(std::string_view name) const;
  // The scheme under which a stored result of the scheme `name` continues.
  std::string_view restored_as(std::string_view name) const;
};

}  // namespace braid
