// The operations that braid's own kernels do. Each is queued, and has not run when the call returns.
#pragma once

#include "megatron_core/backend/cuda/queue.h"
#include "megatron_core/backend/operations.h"

namespace braid::cuda {

// GEMMs and attention go through NVIDIA's libraries, and have no kernel of this form.
#define BRAID_DECLARE(Name) void run(Queue& queue, const kernel::Name& op);
BRAID_OPERATIONS(BRAID_DECLARE)
#undef BRAID_DECLARE

// out = the rows of `terms`, added in fp32 and in order, and rounded once.
void sum_in_order(Queue& queue, const Tensor& terms, const Tensor& out);

// Attention's scores for a block of queries, in each of some heads. Strips are [heads * queries, keys].
struct ScoreStrip {
  Tensor scores;         // fp32
  Tensor probabilities;  // receives their softmax after dropout, and zeros for the keys that a query does not
                         // see
  // For the backward pass: the probabilities' gradient in fp32, and room for that of the scores.
  Tensor probability_gradient, score_gradient;
  int64_t queries = 0;
  int64_t first_visible = 0;    // how many keys the first query sees
  kernel::DropoutMask dropout;  // with the segment's coordinates, and as `first` the first of these heads
  int64_t first_query = 0;      // in the segment
  int64_t head_step = 1;
};
void run(Queue& queue, const ScoreStrip& strip);

}  // namespace braid::cuda
