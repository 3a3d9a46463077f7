// `braid inspect`: shows a run's data as the model will see it, without loading any weights.
#pragma once

#include "megatron_core/data/files.h"
#include "training/config/settings.h"

namespace braid {

struct InspectOptions {
  DataSplit split = DataSplit::Training;
  int64_t limit = 0;            // how many examples to show; the counts cover all
  std::optional<int64_t> step;  // show this step's samples, in place of the files
  bool as_json = false;         // a line for each example, with input_ids and labels
};

// Shows the examples, or the windows of a corpus, on `output` in the order of their files or of one step.
// Notes and counts go to `console`.
void inspect(Settings& settings, const InspectOptions& options, Console& output, Console& console);

}  // namespace braid
