#include "generation/sampling.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>

namespace braid::test {
namespace {

void expect_frequencies(const Sampling& sampling, std::array<double, 4> expected) {
  constexpr int kDraws = 20'000;
  const std::array logits{std::log(0.2F), std::log(0.4F), std::log(0.1F), std::log(0.3F)};
  std::array<double, 4> found{};
  for (int draw = 0; draw < kDraws; ++draw)
    found.at(sample_token(logits, sampling, RandomKey{1}.derive(draw))) += 1.0 / kDraws;
  for (size_t token = 0; token < found.size(); ++token)
    EXPECT_NEAR(found[token], expected[token], expected[token] == 0 ? 0 : 0.012);
}

TEST(Sampling, DrawsFromTheDistributionThatItsSettingsDescribe) {
  expect_frequencies({}, {0, 1, 0, 0});
  expect_frequencies({.temperature = 1}, {0.2, 0.4, 0.1, 0.3});
  expect_frequencies({.temperature = 0.5}, {4.0 / 30, 16.0 / 30, 1.0 / 30, 9.0 / 30});
  expect_frequencies({.temperature = 1, .top_k = 2}, {0, 4.0 / 7, 0, 3.0 / 7});
  expect_frequencies({.temperature = 1, .top_p = 0.75}, {2.0 / 9, 4.0 / 9, 0, 3.0 / 9});
  expect_frequencies({.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4.0 / 7, 0, 3.0 / 7});
}

}  // namespace
}  // namespace braid::test
