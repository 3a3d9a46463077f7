// What an objective reads each of a user's records as.
#pragma once

namespace braid {

enum class RecordKind {
  Example,  // one text or conversation, of which the answers are scored
  Pair,     // a chosen and a rejected answer to one prompt: a sample of two segments
};

}  // namespace braid
