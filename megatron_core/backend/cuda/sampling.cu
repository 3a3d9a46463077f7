// Choosing tokens from logits. A block takes a row, and nothing is sorted.
#include <bit>

#include "megatron_core/backend/cuda/philox.h"

namespace braid::cuda {

using enum kernel::SampleTokens::Rule;

// A row of fp32 values, one for each token, which the threads of a block share.
struct TokenRow {
  View values;
  int64_t row, tokens;

  // Calls `visit(token, value)` for each of this thread's tokens, in rising order.
  template <class Visit>
  BRAID_DEVICE void each_token(Visit visit) const {
    walk(kBlock, row, tokens, [&](Place place) {
      const Pack pack = values.load(place);
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        if (i < place.count) visit(static_cast<int32_t>(place.column) + i, pack.at[i]);
      }
    });
  }
};

// The first token with the largest score.
struct Winner {
  float score = -INFINITY;
  int32_t token = -1;

  // Tokens must be offered in rising order.
  BRAID_DEVICE void offer(int32_t other, float other_score) {
    if (token < 0 || other_score > score) *this = {other_score, other};
  }
  // Every thread gets the result. A float holds a token exactly, in a vocabulary of up to 2^24.
  BRAID_DEVICE Winner of_block() const {
    const float best = over_block(Most(), score);
    const float first =
        -over_block(Most(), token >= 0 && score == best ? -static_cast<float>(token) : -INFINITY);
    return {best, static_cast<int32_t>(first)};
  }
};

// Weights lie in [0, 1], so their bits have 30 places and rise with their values.
inline constexpr int kWeightBits = 30, kDigitBits = 5, kDigits = 1 << kDigitBits;

// Top-k or top-p: a weight is kept if the larger ones have less mass than a limit.
struct Cut {
  bool counts;      // top-k: each weight has a mass of 1, and `setting` is the limit
  float setting;    // for top-p, the limit's share of the whole mass
  float least = 0;  // for top-p, smaller weights are gone already

  BRAID_DEVICE float mass_of(float weight) const { return counts ? 1 : weight >= least ? weight : 0; }
};

// Returns the mass for each value of the digit at `shift`, over the weights whose higher bits are `prefix`.
// The sums last until the next call. Each thread has bins of its own, so the order of the terms is fixed.
BRAID_DEVICE const float* masses_by_digit(const TokenRow& weights, const Cut& cut, uint32_t prefix,
                                          int shift) {
  __shared__ float bins[kDigits][kBlock], sums[kDigits];
  for (auto& of_digit : bins) of_digit[threadIdx.x] = 0;
  weights.each_token([&](int32_t /*token*/, float weight) {
    const uint32_t high = std::bit_cast<uint32_t>(weight) >> shift;
    if (high >> kDigitBits == prefix) bins[high % kDigits][threadIdx.x] += cut.mass_of(weight);
  });
  __syncthreads();
  for (unsigned digit = threadIdx.x / kWarp; digit < kDigits; digit += kBlock / kWarp) {
    float sum = 0;
    for (int thread = lane(); thread < kBlock; thread += kWarp) sum += bins[digit][thread];
    sum = over_warp(Plus(), sum);
    if (lane() == 0) sums[digit] = sum;
  }
  __syncthreads();
  return sums;
}

// The least weight that a cut keeps, which is at most the largest. It is found a digit at a time, from the
// highest.
BRAID_DEVICE float least_kept(const TokenRow& weights, const Cut& cut) {
  uint32_t prefix = 0;
  float above = 0, limit = cut.setting;
  for (int shift = kWeightBits - kDigitBits; shift >= 0; shift -= kDigitBits) {
    const float* masses = masses_by_digit(weights, cut, prefix, shift);
    float so_far = above;
    if (!cut.counts && shift == kWeightBits - kDigitBits) {
      float whole = 0;
      for (int digit = kDigits - 1; digit >= 0; --digit) whole += masses[digit];
      limit *= whole;
    }
    int chosen = -1;
    for (int digit = kDigits - 1; digit >= 0; so_far += masses[digit--]) {
      if (masses[digit] == 0 || (chosen >= 0 && so_far >= limit)) continue;
      chosen = digit;
      above = so_far;
    }
    prefix = prefix << kDigitBits | chosen;
  }
  return std::bit_cast<float>(prefix);
}

// The least weight that a row's three cuts keep.
BRAID_DEVICE float least_after_cuts(const TokenRow& weights, const View& rules) {
  const float top_k = rules.at<float>(weights.row, kTopK), top_p = rules.at<float>(weights.row, kTopP);
  float least = 0;
  if (top_k > 0 && top_k < static_cast<float>(weights.tokens)) least = least_kept(weights, {true, top_k});
  if (top_p < 1) least = least_kept(weights, {false, top_p, least});
  return fmaxf(least, fminf(rules.at<float>(weights.row, kMinP), 1));
}

BRAID_DEVICE int32_t draw(const TokenRow& weights, float least, RandomKey key) {
  Winner winner;
  uint4 words{};
  int32_t four = -1;  // the tokens that `words` are for, counted in fours
  weights.each_token([&](int32_t token, float weight) {
    if (weight < least || weight == 0) return;
    if (token / 4 != four) words = random_words(key, {low_word(token / 4), 0, 0, 0});
    four = token / 4;
    winner.offer(token, weight / -log1pf(-kernel::SampleTokens::unit_noise(word_of(words, token))));
  });
  return winner.of_block().token;
}

void run(Queue& queue, const kernel::AdjustLogits& op) {
  const View logits(op.logits), places(op.places), terms(op.terms);
  for_places(queue, op.places.rows(), 1, [=] __device__(Place place) {
    float& logit = logits.at<float>(places.at<int32_t>(place.row, 0), places.at<int32_t>(place.row, 1));
    const float penalty = terms.at<float>(place.row, 0);
    // The product is rounded before the sum, as on the CPU.
    logit = (logit < 0 ? fmaf(logit, penalty, 0) : logit / penalty) + terms.at<float>(place.row, 1);
  });
}

void run(Queue& queue, const kernel::SampleTokens& op) {
  const int64_t vocabulary = op.logits.columns();
  const View logits(op.logits), rules(op.rules), keys(op.keys), tokens(op.tokens);
  const View weights(
      queue.scratch(Queue::Scratch::Strips, DType::Float32, op.logits.rows(), round_up(vocabulary, kPack)));
  for_blocks(queue, op.logits.rows(), [=] __device__(int64_t row) {
    const float temperature = rules.at<float>(row, kTemperature);
    if (temperature < 0) return;
    Winner own;
    TokenRow{logits, row, vocabulary}.each_token(
        [&](int32_t token, float logit) { own.offer(token, std::isnan(logit) ? INFINITY : logit); });
    const Winner likeliest = own.of_block();
    int32_t token = std::isinf(likeliest.score) ? kernel::SampleTokens::kNoToken : likeliest.token;
    if (temperature > 0 && token >= 0) {
      // Each thread reads again only the weights that it has written itself.
      walk(kBlock, row, vocabulary, [&](Place place) {
        const auto weight_of = [&](float logit) { return expf((logit - likeliest.score) / temperature); };
        weights.store(place, each(weight_of, logits.load(place)));
      });
      const TokenRow weighed{weights, row, vocabulary};
      token = draw(weighed, least_after_cuts(weighed, rules),
                   {uint64_t{keys.at<uint32_t>(row, 1)} << 32 | keys.at<uint32_t>(row, 0)});
    }
    if (threadIdx.x == 0) tokens.at<int32_t>(row) = token;
  });
}

// Each round finds the first token that ranks after the last round's. A NaN counts as minus infinity.
void run(Queue& queue, const kernel::TopTokens& op) {
  const View logits(op.logits), tokens(op.tokens), values(op.values);
  const int64_t vocabulary = op.logits.columns(), count = op.tokens.columns();
  for_blocks(queue, op.logits.rows(), [=] __device__(int64_t row) {
    Winner last{INFINITY, -1};
    for (int64_t rank = 0; rank < count; ++rank) {
      Winner own;
      TokenRow{logits, row, vocabulary}.each_token([&](int32_t token, float logit) {
        const float score = std::isnan(logit) ? -INFINITY : logit;
        if (score < last.score || (score == last.score && token > last.token)) own.offer(token, score);
      });
      last = own.of_block();
      if (threadIdx.x != 0) continue;
      tokens.at<int32_t>(row, rank) = last.token;
      values.at<float>(row, rank) = last.score;
    }
  });
}

}  // namespace braid::cuda
