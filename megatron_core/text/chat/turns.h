// Finds what the assistant says in a rendered conversation. The marks of the rendered text tell where each
// message's own words lie; the work here is to share out the template's text between them.
#pragma once

#include "megatron_core/text/chat/renderer.h"

namespace braid::chat {

// The bytes to score, for each scored turn: from the end of the template's prompt for the turn up to and
// including the token that closes the turn. A template with generation blocks decides this itself.
std::vector<Range> scored_spans(const Renderer& renderer, const Conversation& conversation,
                                const Rendered& whole);

}  // namespace braid::chat
