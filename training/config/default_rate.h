// The learning rate of a run whose config names none. docs/config.md has the table, and how it was checked.
#pragma once

namespace braid {

struct RunConfig;

// The config's model and method must be resolved.
double default_learning_rate(const RunConfig& config);

}  // namespace braid
