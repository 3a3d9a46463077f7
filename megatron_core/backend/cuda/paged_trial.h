// The input on which attention to pages is tried: a few sequences that are all beginnings of one text, so
// that the query at one position must have one result, whichever sequence and pass it is in.
#pragma once

#include <map>

#include "megatron_core/backend/cuda/fused_attention.h"
#include "megatron_core/backend/cuda/trial_memory.h"

namespace braid::cuda {

class PagedTrial : Pinned {
 public:
  static constexpr int64_t kSequences = 5;
  using Results = std::map<int32_t, std::vector<float>>;  // by position

  // Fills the pages, which are out of order, and whose unused places hold NaN.
  PagedTrial(Backend& backend, Queue& queue, const PagedShape& kind);

  TrialMemory& memory() { return memory_; }
  // The last tokens of the first `sequences` sequences: one of some, and up to `queries` of others.
  kernel::PagedAttention pass(int64_t sequences, int64_t queries);
  kernel::PagedAttention whole_sequences();
  // Adds a finished pass's results to `results`. False if a position is there already, with other bits.
  bool repeats(const kernel::PagedAttention& op, Results& results);

 private:
  kernel::PagedAttention last_tokens(const std::vector<int32_t>& counts);

  Backend& backend_;
  PagedShape kind_;
  TrialMemory memory_;
  Tensor text_;  // each position's queries, keys and values
  Tensor sinks_, pages_, table_;
};

}  // namespace braid::cuda
