// A chat of several turns on standard input.
#pragma once

#include "training/answering/asker.h"

namespace braid {

// Each line that is not blank is a user's message, and each answer is emitted with a line end. Returns at the
// end of the input.
void hold_chat(const Asker& asker);

}  // namespace braid
