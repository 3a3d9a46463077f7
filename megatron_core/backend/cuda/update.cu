#include <algorithm>

#include "megatron_core/backend/cuda/philox.h"

namespace braid::cuda {

// Stores rule(place, master weights, clipped gradient) as the new master weights, if the norm is finite.
template <class Rule>
void update_places(Queue& queue, const kernel::Update& update, Rule rule) {
  const View master(as_row(update.master)), gradient(as_row(update.gradient)),
      rounded(as_row(update.rounded));
  const View squared_norm(update.squared_norm);
  const float max_norm = update.max_norm;
  for_places(queue, 1, update.master.size(), [=] __device__(Place place) {
    const float norm = sqrtf(squared_norm.at<float>(0));
    if (!(norm < INFINITY)) return;
    const float clip = max_norm > 0 ? fminf(1, max_norm / (norm + 1e-6F)) : 1;
    const Pack updated = rule(place, master.load(place),
                              each([&](float g) { return clip * g; }, gradient.load_rounded(place)));
    master.store(place, updated);
    if (rounded) rounded.store(place, updated);
  });
}

void run(Queue& queue, const kernel::SumOfSquares& op) {
  const int64_t size = op.in.size();
  const int64_t share = round_up(std::max<int64_t>(ceil_div(size, 2048), int64_t{4} * kBlock * kPack), kPack);
  const int64_t blocks = ceil_div(size, share);
  const View in(as_row(op.in)), total(op.sum);
  const View partial(queue.scratch(Queue::Scratch::Partial, DType::Float32, 1, blocks));
  for_blocks(queue, blocks, [=] __device__(int64_t block) {
    const int64_t first = block * share;
    float sum = 0;
    walk(kBlock, 0, size - first < share ? size - first : share, [&](Place place) {
      sum += fold(Plus(), 0, each([](float x) { return x * x; }, in.load(place.shifted(first))), place.count);
    });
    sum = over_block(Plus(), sum);
    if (threadIdx.x == 0) partial.at<float>(0, block) = sum;
  });
  for_blocks(queue, 1, [=] __device__(int64_t /*block*/) {
    float sum = 0;
    walk(kBlock, 0, blocks, [&](Place place) { sum = fold(Plus(), sum, partial.load(place), place.count); });
    sum = over_block(Plus(), sum);
    if (threadIdx.x == 0) total.at<float>(0) += sum;
  });
}

void run(Queue& queue, const kernel::RoundAtRandom& op) {
  const View in(op.in), out(op.out);
  const RandomKey key = op.key;
  const int64_t first_row = op.first_row, first_column = op.first_column;
  for_places(queue, op.in.rows(), op.in.columns(), [=] __device__(Place place) {
    Pack pack = in.load(place);
    uint4 words{};
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const int64_t column = first_column + place.column + i;
      if (i == 0 || column % 4 == 0)
        words = random_words(key, {low_word(column / 4), low_word(first_row + place.row), 0, 0});
      pack.at[i] = std::bit_cast<float>(
          kernel::RoundAtRandom::rounded(std::bit_cast<uint32_t>(pack.at[i]), word_of(words, column)));
    }
    out.store(place, pack);
  });
}

void run(Queue& queue, const kernel::AdamW& op) {
  const View first_moment(as_row(op.first_moment)), second_moment(as_row(op.second_moment));
  const auto beta1 = static_cast<float>(op.beta1), rest1 = static_cast<float>(1 - op.beta1);
  const auto beta2 = static_cast<float>(op.beta2), rest2 = static_cast<float>(1 - op.beta2);
  const float step_size = op.step_size(), correction = op.second_correction();
  const float decay = 1 - op.update.learning_rate * op.update.weight_decay, epsilon = op.epsilon;
  update_places(
      queue, op.update, [=] __device__(Place place, const Pack& master, const Pack& gradient) -> Pack {
        const Pack first =
            each([&](float m, float g) { return beta1 * m + rest1 * g; }, first_moment.load(place), gradient);
        const Pack second = each([&](float v, float g) { return beta2 * v + rest2 * g * g; },
                                 second_moment.load(place), gradient);
        first_moment.store(place, first);
        second_moment.store(place, second);
        return each([&](float w, float m,
                        float v) { return decay * w - step_size * m / (sqrtf(v) * correction + epsilon); },
                    master, first, second);
      });
}

void run(Queue& queue, const kernel::Sgd& op) {
  const View velocity(as_row(op.velocity));
  const float rate = op.update.learning_rate, decay = op.update.weight_decay, momentum = op.momentum;
  update_places(
      queue, op.update, [=] __device__(Place place, const Pack& master, const Pack& gradient) -> Pack {
        Pack direction = each([&](float g, float w) { return g + decay * w; }, gradient, master);
        if (velocity) {
          direction =
              each([&](float d, float v) { return d + momentum * v; }, direction, velocity.load(place));
          velocity.store(place, direction);
        }
        return each([&](float w, float d) { return w - rate * d; }, master, direction);
      });
}

}  // namespace braid::cuda
