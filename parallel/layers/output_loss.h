// The output projection and the loss as one operation, over a vocabulary split across tensor ranks.
#pragma once

#include "megatron_core/module/module.h"
#include "parallel/rank_context.h"

namespace braid {

inline constexpr int64_t kLogitsPerChunk = int64_t{1} << 25;  // 128 MB

class OutputLoss final : public Module {
 public:
  // `weight` is a vocabulary table that another module owns. `name` is the output layer's own name, even
  // where `weight` is the tied embedding.
  OutputLoss(const std::string& name, Parameter& weight, const RankGroups& groups,
             int64_t logits_per_block = kLogitsPerChunk);

  // From now on the logits pass through cap * tanh(logit / cap). A cap of 0 is none.
  void set_soft_cap(float cap) { cap_ = cap; }

  // Returns the sum of the scored rows' losses, a scalar of the groups' sum type, which is the same on every
  // tensor rank. Logits exist for a block of rows at a time. The backward seed is known beforehand
  // (PassOptions::loss_seed), so each block's backward pass runs at once, and no weight gradient is deferred.
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  Variable project(Pass& pass, const Variable& hidden) const;

  const RankGroups& groups_;
  int64_t vocabulary_size_;
  int64_t first_token_;
  int64_t rows_per_block_;
  Child& projection_;
  float cap_ = 0;
};

}  // namespace braid
