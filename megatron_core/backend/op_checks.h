// Every operation of one backend against another's, in every type, on awkward and on aligned shapes.
#pragma once

#include <string>

#include "megatron_core/backend/device.h"

namespace braid {

struct OpCheck {
  std::string name;  // "norms, bf16, strided"
  double error = 0;  // the worst tensor's, in L2, relative; infinite if anything around a tensor has changed
  double allowed = 0;

  bool passed() const { return error <= allowed; }
};

std::vector<OpCheck> check_operations(Device& tested, Device& reference);

}  // namespace braid
