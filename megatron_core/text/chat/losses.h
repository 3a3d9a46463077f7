// What a conversation has, and its rendering lacks.
#pragma once

#include <set>

#include "megatron_core/text/chat/renderer.h"

namespace braid::chat {

struct Losses {
  // Without these the answers do not follow from the text: tools, documents, calls, and what the system, the
  // user or a tool says.
  std::set<std::string> essential;
  // What a model's format has no place for by design, such as the reasoning of earlier turns.
  std::set<std::string> others;
};

// Describes each kind of loss once.
Losses find_losses(const Renderer& renderer, const Conversation& conversation, const Rendered& whole);

}  // namespace braid::chat
