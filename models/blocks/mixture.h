// A sparse layer's feed-forward block.
#pragma once

#include "models/blocks/parts.h"
#include "parallel/experts/experts.h"

namespace braid {

struct ExpertOptions {
  bool bias = false;                         // in the router and in the experts
  std::optional<ActivationKind> activation;  // in place of the config's
};

ExpertsShape experts_shape(const std::string& name, const BlockParts& parts,
                           const ExpertOptions& options = {});

// Routed experts, and perhaps a shared one.
class Mixture final : public Module {
 public:
  Mixture(const std::string& name, const BlockParts& parts, const ExpertOptions& options = {});
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  Child& experts_;
  Child* shared_ = nullptr;
  Child* shared_gate_ = nullptr;
};

}  // namespace braid
