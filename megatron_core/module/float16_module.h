// O2: a module whose weights are stored in 16 bits, with their fp32 masters in the optimizer.
#pragma once

#include "megatron_core/module/module.h"

namespace braid {

// Without this wrapper, weights stay in fp32 and are rounded each time they are used. The results are the
// same either way; O2 spends two more bytes on each parameter to save those conversions.
// The constructor does all of the work. The class is a module because Megatron's users look for one of this
// name.
class Float16Module final : public Wrapper {
 public:
  Float16Module(std::unique_ptr<Module> inner, DType dtype) : Wrapper(std::move(inner)) {
    for (Parameter* parameter : parameters()) parameter->set_dtype(dtype);
  }

  Variable forward(Pass& pass, const Variable& input) override { return inner_(pass, input); }
};

}  // namespace braid
