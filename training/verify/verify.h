// Checks braid's promise for one config: its layout computes what one rank computes.
#pragma once

#include "training/engine/engine.h"
#include "training/engine/run_ranks.h"
#include "training/setup/run.h"

namespace braid {

struct VerifyOptions {
  int64_t steps = 3;
  std::function<std::unique_ptr<Module>(const RunConfig&, const RankGroups&)> model = make_model;
  bool against_cpu = false;  // run the single rank on the CPU, even if the layout is on GPUs
  RankHooks hooks;           // for the layout's ranks; the single rank runs without hooks
};

// A sum has left the range in which exact mode promises equal bits, so the layout cannot be judged.
class LeftExactRange : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Trains a few steps in the layout, and repeats each on one rank from the same weights. Compares the initial
// weights bit for bit, and then each step's loss, raw gradients, norm and update. In exact mode every bit
// must agree. Throws at the first difference.
void verify(const Run& run, const VerifyOptions& options, Console& console);

}  // namespace braid
