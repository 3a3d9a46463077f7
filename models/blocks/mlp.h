// The MLP: an up projection, fused with a gate if the activation has one, and a down projection.
#pragma once

#include "models/blocks/parts.h"

namespace braid {

class Mlp final : public Module {
 public:
  Mlp(const std::string& name, const BlockParts& parts) : Mlp(name, parts, parts.config.ffn_size) {}
  Mlp(const std::string& name, const BlockParts& parts, int64_t width);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  ActivationChoice activation_;
  Child* up_;
  Child* dropout_;
  Child* down_;
};

}  // namespace braid
