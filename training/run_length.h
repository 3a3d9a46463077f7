// How long a run is, and which samples each of its steps takes.
#pragma once

#include "megatron_core/data/run_data.h"
#include "training/config/trainer_config.h"

namespace braid {

class RunLength {
 public:
  // A run that resumes has already made `steps_done` steps and read `samples_done` samples, not always in
  // batches of the current size.
  RunLength(const TrainerConfig& trainer, const RunData& data, int64_t steps_done = 0,
            int64_t samples_done = 0);

  int64_t steps() const { return steps_done_ + ceil_div(samples_ - samples_done_, batch_size_); }
  int64_t samples() const { return samples_; }
  bool is_exceeded() const { return samples_ < samples_done_; }
  // Steps count from 1. A run that is measured in epochs may end with a short batch.
  Range samples_of(int64_t step) const {
    return block_at(samples_done_ + (step - 1 - steps_done_) * batch_size_, batch_size_, samples_);
  }

  int64_t validation_samples() const { return validation_samples_; }
  // Whether `step` ends a validation interval or the run, even if there is nothing to validate on.
  bool ends_interval(int64_t step) const { return step % validation_interval_ == 0 || step == steps(); }
  bool validates_after(int64_t step) const { return validation_samples_ > 0 && ends_interval(step); }

 private:
  int64_t batch_size_;
  int64_t steps_done_, samples_done_;
  int64_t samples_;
  int64_t validation_samples_;
  int64_t validation_interval_;
};

}  // namespace braid
