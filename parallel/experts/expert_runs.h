// A stack of experts, cut into several stacks with parameters of their own, so that some experts can train
// while the others stay frozen. The host waits to learn each run's rows.
#pragma once

#include "parallel/layers/linear.h"

namespace braid {

class ExpertRuns final : public Wrapper {
 public:
  using Trains = std::function<bool(const ParameterSpec&)>;

  // `runs` count from the layer's first expert. The layer's own parameters are shortened to the first run,
  // and `trains` says which of the other runs' parameters are not frozen.
  ExpertRuns(std::unique_ptr<Module> inner, const LinearShard& layer, std::vector<Range> runs,
             const Trains& trains, const RankGroups& groups);

  Variable forward(Pass& pass, const Variable& input) override;

  // Each slot holds a LinearShard.
  const std::vector<Child*>& runs() const { return slots_; }

 private:
  std::vector<Range> experts_;
  std::vector<Child*> slots_;
};

}  // namespace braid
