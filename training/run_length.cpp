#include "training/run_length.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace braid {
namespace {

// The fewest samples that hold `tokens`, or `most` if that is fewer.
int64_t samples_holding(int64_t tokens, const RunData& data, int64_t most) {
  if (data.uniform_length > 0) return std::min(most, ceil_div(tokens, data.uniform_length));
  int64_t samples = 0;
  while (tokens > 0 && samples < most) tokens -= data.training->count(samples++).tokens;
  return samples;
}

int64_t training_samples(const TrainerConfig& trainer, const RunData& data, int64_t steps_done,
                         int64_t samples_done) {
  constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();
  const int64_t batch = trainer.global_batch_size;
  const int64_t epoch = data.training->size();
  if (epoch == 0) return 0;
  int64_t samples =
      trainer.max_steps > 0 ? samples_done + (trainer.max_steps - steps_done) * batch : kUnlimited;
  if (trainer.max_epochs > 0)
    samples =
        std::min<int64_t>(samples, std::llround(std::ceil(trainer.max_epochs * static_cast<double>(epoch))));
  if (trainer.max_tokens > 0)
    samples = std::min(samples, round_up(samples_holding(trainer.max_tokens, data, samples), batch));
  if (samples == kUnlimited) samples = epoch;
  return samples -
         (trainer.drops_last_batch && samples > samples_done ? (samples - samples_done) % batch : 0);
}

}  // namespace

RunLength::RunLength(const TrainerConfig& trainer, const RunData& data, int64_t steps_done,
                     int64_t samples_done)
    : batch_size_(trainer.global_batch_size),
      steps_done_(steps_done),
      samples_done_(samples_done),
      samples_(training_samples(trainer, data, steps_done, samples_done)),
      validation_samples_(data.validation->size()),
      validation_interval_(trainer.validation_interval.of(ceil_div(data.training->size(), batch_size_))) {
  const int64_t batch = trainer.validation_batch();
  if (trainer.drops_last_validation_batch) validation_samples_ -= validation_samples_ % batch;
  const int64_t batches = ceil_div(validation_samples_, batch);
  validation_samples_ =
      std::min(validation_samples_, std::min(batches, trainer.validation_batches.of(batches)) * batch);
}

}  // namespace braid
