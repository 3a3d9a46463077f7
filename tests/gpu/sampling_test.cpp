// The CUDA kernels that choose tokens, against a choice that sorts the vocabulary in fp64.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "megatron_core/backend/cuda/cuda_backend.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/support/matrix.h"

namespace braid::test {
namespace {

using Rules = std::array<float, kernel::SampleTokens::kRules>;

std::vector<int32_t> by_falling_logit(const std::vector<double>& logits) {
  std::vector<int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int32_t token) { return logits[token]; });
  return order;
}

int32_t sorted_choice(const std::vector<double>& logits, const Rules& rules, RandomKey key) {
  const auto [temperature, top_k, top_p, min_p] = rules;
  std::vector<int32_t> kept = by_falling_logit(logits);
  if (temperature == 0) return kept.front();
  const auto weight = [&, most = logits[kept.front()], divisor = temperature](int32_t token) {
    return std::exp((logits[token] - most) / divisor);
  };
  double least = top_k > 0 ? weight(kept[std::min(static_cast<size_t>(top_k), kept.size()) - 1]) : 0,
         total = 0;
  for (const int32_t token : kept) total += weight(token) >= least ? weight(token) : 0;
  double above = 0;
  for (size_t rank = 0; rank < kept.size() && top_p < 1; ++rank) {
    if (above += weight(kept[rank]); above < top_p * total) continue;
    least = std::max(least, weight(kept[rank]));
    break;
  }
  std::vector<uint32_t> words(logits.size());
  fill_random_words(key, {}, words);
  std::erase_if(kept,
                [&, floor = std::max<double>(least, min_p)](int32_t token) { return weight(token) < floor; });
  return std::ranges::max(kept, {}, [&](int32_t token) {
    return weight(token) / -std::log1p(-double{kernel::SampleTokens::unit_noise(words[token])});
  });
}

class CudaSampling : public testing::Test {
 protected:
  std::vector<int32_t> read(const Tensor& tokens) {
    std::vector<int32_t> values(tokens.size());
    device_.backend().read(tokens, values.data());
    return values;
  }

  // Row i has the key {i, 7}.
  std::vector<int32_t> sample(const Matrix& logits, const Rules& rules) {
    std::vector<float> all_rules;
    std::vector<int32_t> keys;
    for (int32_t row = 0; row < logits.rows; ++row) {
      all_rules.insert(all_rules.end(), rules.begin(), rules.end());
      keys.insert(keys.end(), {row, 7});
    }
    const Tensor tokens = device_.upload(std::vector<int32_t>(logits.rows, 99));
    const kernel::SampleTokens op{to_tensor(device_, logits), device_.upload(all_rules, std::ssize(rules)),
                                  device_.upload(keys, 2), tokens};
    const int64_t before = stand_in::call_log().launches;
    device_.run(op);
    EXPECT_EQ(stand_in::call_log().launches - before, 1);
    return read(tokens);
  }

  Device device_{std::make_unique<cuda::CudaBackend>()};
};

// The logits have bf16's few digits, so many are equal, at the cuts too. The temperatures are high, so that a
// token beyond a cut would often win.
TEST_F(CudaSampling, DrawsWhatSortingDraws) {
  for (const int64_t vocabulary : {11, 4099}) {
    const Matrix logits = random_matrix(16, vocabulary, 3);
    for (const Rules& rules : {Rules{0, 0, 1, 0},
                               {1.3F, 0, 1, 0},
                               {9, 1, 1, 0},
                               {9, 3, 1, 0},
                               {4, 700, 1, 0},
                               {2, 0, 0.31F, 0},
                               {5, 0, 0, 0},
                               {3, 7, 0.52F, 0},
                               {2, 0, 1, 0.6F},
                               {1, 5000, 0.9F, 0.05F},
                               {0.01F, 9, 0.999F, 0}}) {
      const std::vector<int32_t> tokens = sample(logits, rules);
      for (int64_t row = 0; row < logits.rows; ++row) {
        EXPECT_EQ(tokens[row], sorted_choice(logits.block({row, row + 1}, {0, vocabulary}).values, rules,
                                             {uint64_t{7} << 32 | row}))
            << vocabulary << " " << testing::PrintToString(rules);
      }
    }
  }
}

TEST_F(CudaSampling, GivesNoTokenForLogitsThatAreNotFiniteAndNeverAForbiddenOne) {
  Matrix logits(4, 3);
  logits.values = {0,         std::nan(""), 1,         0,         1,   HUGE_VAL,
                   -HUGE_VAL, -HUGE_VAL,    -HUGE_VAL, -HUGE_VAL, -50, -HUGE_VAL};
  for (const Rules& rules : {Rules{0, 0, 1, 0}, {1, 2, 0.9F, 0}})
    EXPECT_EQ(sample(logits, rules), (std::vector{-1, -1, -1, 1}));
  EXPECT_EQ(sample(logits, {-1, 0, 1, 0}), std::vector(4, 99));
}

TEST_F(CudaSampling, ListsTheLikeliestTokensAsAStableSortDoes) {
  for (const auto& [vocabulary, count] : {std::pair{5, 5}, {4099, 40}}) {
    Matrix logits = random_matrix(1, vocabulary, 4);
    logits(0, 1) = logits(0, 3) = -HUGE_VAL;
    const kernel::TopTokens op{to_tensor(device_, logits), device_.empty(DType::Int32, 1, count),
                               device_.empty(DType::Float32, 1, count)};
    device_.run(op);
    std::vector<int32_t> expected = by_falling_logit(logits.values);
    expected.resize(count);
    EXPECT_EQ(read(op.tokens), expected);
    EXPECT_EQ(device_.download(op.values).back(), logits(0, expected.back()));
  }
}

}  // namespace
}  // namespace braid::test
