// The gradient reductions that the model owns. The optimizer runs the rest of the gradient plan.
#pragma once

#include "parallel/gradient_plan.h"

namespace braid {

// Runs the reductions that the plan gives to the model, after the last backward pass of a step.
void finalize_model_gradients(const GradientPlan& plan, const RankContext& context);

}  // namespace braid
