// For each config key, a change to a tiny run and where it shows. key_effects_test.cpp runs them.
#pragma once

#include <string>
#include <vector>

namespace braid::test {

// Where a change shows.
enum class Effect {
  Result,   // losses, norms, rates or trained weights
  Plan,     // memory, traffic, reductions or the schedule
  Order,    // of the second step's operations and transfers
  Files,    // those that are written
  Metrics,  // the fields of metrics.jsonl's first line
  Says,     // some text of train's, which may be a refusal
  Reports,  // or of eval's
};

struct Change {
  std::string override_text;
  Effect effect = Effect::Result;
  std::string text;
};

// Each change is made alone, to a run with this config and these overrides.
struct Trial {
  std::string run;
  std::vector<Change> changes;
};

std::vector<Trial> all_trials();

}  // namespace braid::test
