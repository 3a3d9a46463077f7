// The output projection and the cross-entropy as one operation, over a vocabulary split across tensor ranks.
#pragma once

#include "megatron_core/autograd/pass.h"
#include "parallel/rank_context.h"

namespace braid {

inline constexpr int64_t kLogitsPerChunk = int64_t{1} << 25;  // 128 MB

// Returns the sum of the scored rows' losses, an fp32 scalar that is the same on every tensor rank.
// Logits exist for a chunk of rows at a time. The backward seed is known beforehand (PassOptions::loss_seed),
// so each chunk gives both of its gradients at once; the weight's is therefore never deferred.
Variable output_loss(Pass& pass, const Variable& hidden, Parameter& weight, const RankGroups& groups,
                     int64_t logits_per_chunk = kLogitsPerChunk);

// The scored rows' fp32 logits over this rank's share of the vocabulary, with no backward pass.
Variable output_logits(Pass& pass, const Variable& hidden, const Parameter& weight, const RankGroups& groups);

}  // namespace braid
