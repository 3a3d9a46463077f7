// Full recompute: a module that keeps only its input, and repeats its forward pass during the backward pass.
#pragma once

#include "megatron_core/module/module.h"

namespace braid {

class Recompute final : public Wrapper {
 public:
  using Wrapper::Wrapper;
  Variable forward(Pass& pass, const Variable& input) override;
};

}  // namespace braid
