// What attention over pages shares with attention over a pass's own keys. Both cut their sums at the same
// places of a sequence, so a query gets the same bits from either.
#pragma once

#include "megatron_core/backend/cpu/team.h"

namespace braid::cpu {

// The values of this many keys are summed in one chain, and their panels stay in L2 for a block of queries.
inline constexpr int64_t kKeyBlock = 512;
// Rows of scores are padded with masked values to a multiple of kRowPadding, to keep the SIMD vectors whole.
inline constexpr int64_t kRowPadding = 16;
inline constexpr int64_t kPageTokens = kernel::PageTable::kPageTokens;

// Where a query's row of scores begins, if the query is at this place of its sequence.
inline int64_t origin_of(const kernel::ScoreRules& rules, int64_t place) {
  return rules.first_key(place) / kPageTokens * kPageTokens;
}

enum class PageHalf { Keys, Values };
// One head's rows in one of a sequence's pages.
Strided page_rows(const kernel::PagedAttention& op, int64_t sequence, int64_t page, PageHalf half,
                  int64_t head);

// The softmax is exp(score - maximum) / sum, and its sum includes any sink.
struct SoftmaxTerms {
  float maximum, sum;
};
// Replaces a row's masked scores with the softmax's numerators.
SoftmaxTerms exponentiate_scores(const VectorKernels& kernels, const kernel::Attention& op, int64_t head,
                                 float* scores, int64_t length);

// Attends for these segments a block of queries at a time. Their keys must be in the pages.
void attend_in_blocks(Team& team, const kernel::PagedAttention& op, std::span<const int64_t> segments);

}  // namespace braid::cpu
