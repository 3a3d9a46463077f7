// How long a run is, and which samples each of its steps takes.
#pragma once

#include "megatron_core/data/run_data.h"
#include "training/trainer_config.h"

namespace braid {

class Budget {
 public:
  Budget(const TrainerConfig& trainer, const RunData& data);

  int64_t steps() const { return ceil_div(samples_, batch_size_); }
  int64_t samples() const { return samples_; }
  // Steps count from 1. A run that is measured in epochs may end with a short batch.
  Range samples_of(int64_t step) const { return block_at((step - 1) * batch_size_, batch_size_, samples_); }

  int64_t validation_samples() const { return validation_samples_; }
  bool validates_after(int64_t step) const;

 private:
  int64_t batch_size_;
  int64_t samples_;
  int64_t validation_samples_;
  int64_t validation_interval_;
};

}  // namespace braid
