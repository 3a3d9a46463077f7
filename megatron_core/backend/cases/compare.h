// Compares two backends on every operation's case, in every type, on aligned and on strided operands.
#pragma once

#include <string>

#include "megatron_core/backend/device.h"

namespace braid {

struct OpCheck {
  std::string name;  // "norms, bf16, strided"
  double error = 0;  // the worst tensor's relative L2 error, from Operands::error_beside
  double allowed = 0;
  std::string failure;  // what the case threw, if anything; the error is then infinite

  bool passed() const { return error <= allowed; }
};

std::vector<OpCheck> check_operations(Device& tested, Device& reference);

}  // namespace braid
