// A file that may well be whole, and that the system would not let braid read.
#pragma once

#include "megatron_core/support/error.h"

namespace braid {

class ReadError : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace braid
