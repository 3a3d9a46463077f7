#include "training/budget.h"

#include <algorithm>
#include <cmath>

namespace braid {
namespace {

int64_t training_samples(const TrainerConfig& trainer, const RunData& data) {
  const int64_t batch = trainer.global_batch_size;
  const int64_t epoch = data.training->size();
  std::vector<int64_t> limits;
  if (trainer.max_steps > 0) limits.push_back(trainer.max_steps * batch);
  if (trainer.max_epochs > 0)
    limits.push_back(std::llround(std::ceil(trainer.max_epochs * static_cast<double>(epoch))));
  if (trainer.max_tokens > 0)
    limits.push_back(round_up(ceil_div(trainer.max_tokens, trainer.sequence_length), batch));
  return limits.empty() ? epoch : std::ranges::min(limits);
}

}  // namespace

Budget::Budget(const TrainerConfig& trainer, const RunData& data)
    : batch_size_(trainer.global_batch_size),
      samples_(training_samples(trainer, data)),
      validation_samples_(data.validation->size()),
      validation_interval_(trainer.validation_interval.of(ceil_div(data.training->size(), batch_size_))) {
  const int64_t batches = ceil_div(validation_samples_, batch_size_);
  validation_samples_ =
      std::min(validation_samples_, std::min(batches, trainer.validation_batches.of(batches)) * batch_size_);
}

bool Budget::validates_after(int64_t step) const {
  return validation_samples_ > 0 && (step % validation_interval_ == 0 || step == steps());
}

}  // namespace braid
