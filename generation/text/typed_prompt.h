// How a prompt that someone types fills the fields of a template.
#pragma once

#include "megatron_core/data/finetuning/task.h"

namespace braid {

struct TypedPrompt {
  std::optional<std::string> text;  // --prompt
  TaskFields fields;                // each --field
};

// The fields that come before a template's answer, each once.
std::vector<std::string> question_fields(const std::vector<TemplateFragment>& fragments);

// The text fills the one field that is left. Refuses anything but exactly the `wanted` fields, in a message
// that begins with `owner` and ends with `advice`.
TaskFields fields_for(const std::vector<std::string>& wanted, const TypedPrompt& prompt,
                      std::string_view owner, std::string_view advice);

// The fields of a prompt that is the filled template already, with all of the template's own words. A
// template with no words of its own cannot be recognized.
std::optional<TaskFields> fields_within(std::string_view prompt,
                                        const std::vector<TemplateFragment>& fragments);

}  // namespace braid
