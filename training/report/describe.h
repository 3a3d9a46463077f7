// The summary that a run prints before it starts.
#pragma once

#include "training/setup/run.h"

namespace braid {

std::string describe_layout(const RunConfig& config);
void describe_exactness(const RunConfig& config, Console& console);
void describe_model(const RunConfig& config, Console& console);
// A few lines on the model, the layout and the data.
void describe_run(const Run& run, Console& console);

}  // namespace braid
