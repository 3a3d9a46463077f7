// How a tuned model was asked in training, and so how generation asks it.
#pragma once

namespace braid {

// Examples of several forms count as the last of those forms in this order.
enum class PromptForm {
  Unset,
  Chat,       // conversations
  Reasoning,  // conversations whose answers have reasoning
  Text
};

inline bool is_conversation(PromptForm form) {
  return form == PromptForm::Chat || form == PromptForm::Reasoning;
}

}  // namespace braid
