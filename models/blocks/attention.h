// Causal self-attention: a fused QKV projection, optional norms on the query and key heads, optional RoPE,
// and the output projection. Each tensor rank has its own share of the heads.
#pragma once

#include "models/blocks/parts.h"

namespace braid {

class SelfAttention final : public Module {
 public:
  SelfAttention(const std::string& name, const BlockParts& parts);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  Norm& add_head_norm(const std::string& name);

  std::string name_;
  BlockParts parts_;
  Child* qkv_;
  Child* output_;
  Norm* query_norm_ = nullptr;
  Norm* key_norm_ = nullptr;
};

}  // namespace braid
