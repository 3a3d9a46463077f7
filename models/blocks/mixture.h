// The two forms of a sparse layer's MLP.
#pragma once

#include "models/blocks/parts.h"
#include "parallel/experts/experts.h"

namespace braid {

// Routed experts, and perhaps a shared one.
class Mixture final : public Module {
 public:
  Mixture(const std::string& name, const BlockParts& parts);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  Child& experts_;
  Child* shared_ = nullptr;
  Child* shared_gate_ = nullptr;
};

// An MLP and routed experts side by side. Each has its own norms, so the input is the residual stream itself.
class MlpBesideExperts final : public Module {
 public:
  MlpBesideExperts(const std::string& layer_name, const BlockParts& parts);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  Child &mlp_norm_, &mlp_, &mlp_output_norm_, &router_norm_, &experts_norm_;
  Experts& experts_;
  Child& experts_output_norm_;
};

}  // namespace braid
