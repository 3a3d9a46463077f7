// `braid eval`: finding what a run has saved, and scoring it.
#pragma once

#include "training/evaluation/evaluate.h"

namespace braid {

// Evaluates the run's final model, or else its newest checkpoint, or else the model that the run starts from.
// A line on the console says which. With `is_test`, the run has test_ds in the place of its validation data.
Evaluation evaluate_saved_model(Run run, Console& console, bool is_test = false);

}  // namespace braid
