// The operations that braid's own kernels do. Each is queued, and has not run when the call returns.
#pragma once

#include "megatron_core/backend/cuda/queue.h"
#include "megatron_core/backend/operations.h"

namespace braid::cuda {

// GEMMs and attention go through NVIDIA's libraries, and have no kernel of this form.
#define BRAID_DECLARE(Name) void run(Queue& queue, const kernel::Name& op);
BRAID_OPERATIONS(BRAID_DECLARE)
#undef BRAID_DECLARE

// Runs a DeltaRule with `is_step`.
void run_delta_step(Queue& queue, const kernel::DeltaRule& op);

// out = the rows of `terms`, added in fp32 and in order, and rounded once.
void sum_in_order(Queue& queue, const Tensor& terms, const Tensor& out);

// Attention's scores for a block of queries, in several heads. Each strip is [heads * queries, keys].
struct ScoreStrip {
  Tensor scores;  // fp32
  // Receives the scores' softmax after dropout, and zeros for the keys that a query does not see.
  Tensor probabilities;
  // For the backward pass: the probabilities' gradient in fp32, and room for the scores' gradient.
  Tensor probability_gradient, score_gradient;
  int64_t queries = 0;
  int64_t first_visible = 0;    // how many of the strip's keys come no later than the first query
  kernel::DropoutMask dropout;  // has the segment's coordinates; its `first` is the strip's first head
  int64_t first_query = 0;      // the first query's place in the segment
  int64_t head_step = 1;
  int64_t first_key = 0;  // the place in the segment of the strip's first key
  kernel::ScoreRules rules;
  // As in kernel::Attention and its backward pass, from the strip's first head and first query on.
  Tensor sinks, sink_terms;
};
void run(Queue& queue, const ScoreStrip& strip);

}  // namespace braid::cuda
