// The error for a file that the system would not let braid read. The file itself may well be intact.
#pragma once

#include "megatron_core/support/error.h"

namespace braid {

class ReadError : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace braid
