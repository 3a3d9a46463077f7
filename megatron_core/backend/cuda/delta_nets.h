// The delta rule on the GPU. The batched path runs where it applies and has matched the plain kernel in a
// trial. The plain kernel runs everywhere else, but for steps of generation, which have a kernel of their
// own.
#pragma once

#include <map>
#include <string>

#include "megatron_core/backend/cuda/batched_delta.h"
#include "megatron_core/backend/cuda/matmul.h"
#include "megatron_core/backend/delta_load.h"

namespace braid::cuda {

class DeltaNets : Pinned {
 public:
  // `backend` owns this object, and lends memory for the trials. `matmul` tells whether the mode is exact.
  DeltaNets(Backend& backend, Queue& queue, const Matmul& matmul)
      : backend_(backend), queue_(queue), matmul_(matmul), batched_(backend, queue) {}

  void run(const kernel::DeltaRule& op);
  void run(const kernel::DeltaRuleBackward& op);

  // Why the plain kernel takes that load; empty if it does not. The first call for a load runs the trial.
  std::string why_not_batched(const DeltaLoad& load, bool keeps_rows_apart = false);

 private:
  // What the trial found wrong with the batched path, if anything.
  struct Verdict {
    std::string of_values;
    std::string of_bits;  // matters only while rows are kept apart
  };

  bool is_batched(const kernel::DeltaRule& op);
  Verdict try_both(const DeltaLoad& load);

  Backend& backend_;
  Queue& queue_;
  const Matmul& matmul_;
  BatchedDelta batched_;
  std::map<DeltaLoad, Verdict> verdicts_;
};

}  // namespace braid::cuda
