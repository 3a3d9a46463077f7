// The gradient plan: every reduction that a rank's raw gradients need, each with exactly one owner.
// The model layer and the optimizer each run the entries that they own, and neither asks about the other.
#pragma once

#include "parallel/rank_context.h"

namespace braid {

struct Reduction {
  enum class Kind {
    // The layernorm (sequence-parallel) all-reduce, for any replicated parameter with a partial gradient.
    Partial,
    Tied,    // a tied embedding's sum over the first and the last stage
    Mean,    // the mean over the ranks that took different tokens
    Copies,  // under hybrid FSDP, that mean's sum is completed over the copies of each shard
  };
  enum class Owner {
    Model,    // models/finalize_gradients.cpp
    DistOpt,  // distopt/gradient_reducer.cpp, under either optimizer
  };

  Kind kind;
  Axes over;
  Owner owner;
  Parameters parameters;
  // The sum is over gradients times `prescale`, and is then multiplied by `postscale`.
  float prescale = 1;
  float postscale = 1;
  bool sparse = false;  // only the rows that the batch has touched are sent

  bool covers(const Parameter* parameter) const;
  Communicator& communicator(const RankGroups& groups) const;
};

// The entries may run in any order, because sums commute. Each owner picks its own.
using GradientPlan = std::vector<Reduction>;

struct GradientPlanOptions {
  float predivide_factor = 1;
  bool divides_before_sum = false;
  bool sparse = false;

  // `why_dense` says why the run cannot send sparse gradients.
  void declare(const config::Section& model, const config::Reason& why_dense,
               const config::Condition& is_exact);
};

GradientPlan make_gradient_plan(const Parameters& parameters, const RankGroups& groups,
                                const GradientPlanOptions& options, bool distributed_optimizer);

}  // namespace braid
