// The attention that a run will ask of a rank, for a backend that prepares for it.
#pragma once

#include "megatron_core/backend/operations.h"

namespace braid {

struct AttentionLoad {
  DType dtype = DType::Float32;
  int64_t heads = 0;  // this rank's
  int64_t key_heads = 0;
  int64_t head_size = 0;
  int64_t longest = 0;  // tokens in a segment
  // If a usual micro-batch is whole samples of the longest length, as in pretraining: how many. Otherwise 0.
  int64_t whole_samples = 0;
  bool has_dropout = false;
  kernel::ScoreRules rules;
  bool has_sinks = false;
  // A rank without peers may build plans and take memory in mid-step, so it need not prepare for every batch.
  bool is_alone = false;

  bool operator==(const AttentionLoad&) const = default;
};

}  // namespace braid
