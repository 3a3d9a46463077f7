// One transformer layer: attention or a delta net, and then the MLP, each on a residual branch with its
// norms.
#pragma once

#include "models/blocks/attention.h"

namespace braid {

class DecoderLayer final : public Module {
 public:
  DecoderLayer(const std::string& name, const BlockParts& parts, const AttentionOptions& attention = {});
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  struct Branch {
    Norm* before = nullptr;
    Child* body = nullptr;
    Norm* after = nullptr;
    Child* dropout = nullptr;
  };

  Variable run(Pass& pass, const Branch& branch, const Variable& normalized) const;

  const LayerVariants& variants_;
  Branch mixer_, mlp_;
};

}  // namespace braid
