// Exact sums on the CPU: no order, grouping, thread count or neighbouring row changes a bit.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "tests/support/helpers.h"
#include "tests/support/reference.h"

namespace braid::test {
namespace {

constexpr kernel::Grid kTestGrid{0x1p-32};

class ExactSumsOnCpu : public testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<Backend> backend(int threads) const {
    return make_cpu_backend({.threads = threads, .instruction_set = GetParam()});
  }

  // Values with all their digits, and magnitudes that span six decades.
  static Tensor spread(Device& device, int64_t rows, int64_t columns, DType dtype, unsigned seed) {
    std::mt19937 random(seed);
    std::vector<float> values(rows * columns);
    for (float& value : values)
      value = std::ldexp(std::normal_distribution<float>()(random), static_cast<int>(random() % 20) - 17);
    return device.cast(device.upload(values, columns), dtype);
  }

  static std::vector<double> sums_of(Device& device, const Tensor& sums) {
    std::vector<double> values(sums.size());
    device.backend().read(sums, values.data());
    return values;
  }

  Device one{backend(1)}, three{backend(3)};
};

INSTANTIATE_TEST_SUITE_P(Each, ExactSumsOnCpu, testing::ValuesIn(cpu_instruction_sets()),
                         [](const auto& instance) { return instance.param; });

// One side takes the whole product at once. The other takes the leaves in a shuffled order, each in blocks of
// rows and columns, and with the operands transposed.
TEST_P(ExactSumsOnCpu, AProductHasTheSameBitsHoweverItIsCut) {
  constexpr int64_t kM = 29, kN = 150;
  const std::vector<int64_t> ends{1, 2, 67, 323, 324, 2100, 2163};
  const auto transposed = [&](const Tensor& matrix) {
    return to_tensor(three, to_matrix(three, matrix).transposed(), matrix.dtype());
  };
  for (const DType dtype : {DType::Float32, DType::BFloat16, DType::Float16}) {
    const Tensor whole = one.empty(DType::Float64, kM, kN);
    one.run(kernel::LeafGemm{{.a = spread(one, kM, ends.back(), dtype, 1),
                              .b = spread(one, ends.back(), kN, dtype, 2),
                              .out = whole},
                             ends,
                             kTestGrid});

    const Tensor a = spread(three, kM, ends.back(), dtype, 1), b = spread(three, ends.back(), kN, dtype, 2);
    const Tensor a_across = transposed(a), b_across = transposed(b);
    const Tensor pieces = three.zeros(DType::Float64, kM, kN);
    for (const int leaf : {3, 6, 0, 5, 2, 1, 4}) {
      const Range k{leaf == 0 ? 0 : ends[leaf - 1], ends[leaf]};
      for (const Range m : {Range{0, 7}, {7, kM}}) {
        for (const Range n : {Range{0, 3}, {3, 101}, {101, kN}}) {
          three.run(kernel::LeafGemm{{.a = a_across.slice_rows(k).slice_columns(m),
                                      .b = b_across.slice_rows(n).slice_columns(k),
                                      .out = pieces.slice_rows(m).slice_columns(n),
                                      .transpose_a = true,
                                      .transpose_b = true,
                                      .accumulate = true},
                                     {k.size()},
                                     kTestGrid});
        }
      }
    }
    const std::vector<double> sums = sums_of(one, whole);
    EXPECT_TRUE(sums == sums_of(three, pieces)) << name_of(dtype);
    const Matrix expected = reference::product(to_matrix(three, a), to_matrix(three, b));
    for (size_t i = 0; i < sums.size(); ++i) ASSERT_NEAR(sums[i], expected.values[i], 3e-4) << i;
  }
}

TEST_P(ExactSumsOnCpu, AProductThatRoundsItsSumsGivesTheBitsOfTwoOperations) {
  constexpr int64_t kM = 263, kN = 150;
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    for (const std::vector<int64_t>& ends : {std::vector<int64_t>{32, 64, 97}, {700, 2100}}) {
      for (const int64_t addend_rows : {kM, int64_t{1}}) {
        const kernel::Grid grid = addend_rows == kM ? kTestGrid : kernel::Grid{0x1p-52};
        const auto compute = [&](bool at_once) {
          const Tensor addend = spread(three, addend_rows, kN, dtype, 3);
          const kernel::RoundSums rounding{three.empty(DType::Float64, kM, kN),
                                           addend_rows == kM ? addend : three.empty(dtype, kM, kN), addend,
                                           grid, three.zeros(DType::Float32, 1)};
          three.run(kernel::LeafGemm{{spread(three, kM, ends.back(), dtype, 1),
                                      spread(three, ends.back(), kN, dtype, 2), rounding.sums},
                                     ends,
                                     grid,
                                     at_once ? std::optional(rounding) : std::nullopt});
          if (!at_once) three.run(rounding);
          EXPECT_EQ(three.download(rounding.out_of_range).front(), grid.step < kTestGrid.step);
          return three.download(rounding.out);
        };
        EXPECT_TRUE(compute(true) == compute(false)) << name_of(dtype) << ", " << ends.back();
      }
    }
  }
}

TEST_P(ExactSumsOnCpu, RowsAndSquaresAddUpAlikeInAnyGrouping) {
  constexpr int64_t kLength = 1500, kWidth = 67;
  const auto summed = [&](Device& device, const std::vector<Range>& parts) {
    const Tensor rows = spread(device, kLength, kWidth, DType::Float32, 3);
    const Tensor wide = device.cast(rows, DType::Float64);
    const Tensor sums = device.zeros(DType::Float64, kWidth + kernel::ExactSquares::kLevels);
    for (const Range part : parts) {
      device.run(kernel::SumRows{
          .in = rows.slice_rows(part), .sum = sums.slice_rows({0, kWidth}), .grid = kTestGrid});
      device.run(kernel::ExactSquares{wide.slice_rows(part), sums.slice_rows({kWidth, sums.size()}), 1e9,
                                      device.zeros(DType::Float32, 1)});
    }
    return sums_of(device, sums);
  };
  const std::vector<double> sums = summed(one, {{0, kLength}});
  EXPECT_EQ(sums, summed(three, {{901, kLength}, {0, 1}, {1, 901}}));
  double squares = 0;
  for (const double value : one.download(spread(one, kLength, kWidth, DType::Float32, 3)))
    squares += value * value;
  EXPECT_NEAR(std::accumulate(sums.begin() + kWidth, sums.end(), 0.0) / squares, 1, 1e-12);
}

TEST_P(ExactSumsOnCpu, PassNanAndInfinityOnAndFlagOnlyAFiniteSumOutOfRange) {
  for (const float value : {1.F, 0x1p19F, INFINITY, NAN}) {
    const Tensor sum = one.zeros(DType::Float64, 1), out = one.zeros(DType::Float32, 2);
    one.run(kernel::SumRows{.in = one.upload(std::vector{value, 0.F}), .sum = sum, .grid = kTestGrid});
    one.run(kernel::RoundSums{.sums = sum,
                              .out = out.slice_rows({0, 1}),
                              .grid = kTestGrid,
                              .out_of_range = out.slice_rows({1, 2})});
    const std::vector<float> found = one.download(out);
    EXPECT_TRUE(found[0] == value || (std::isnan(found[0]) && std::isnan(value))) << value;
    EXPECT_EQ(found[1], value == 0x1p19F ? 1 : 0) << value;
  }
}

}  // namespace
}  // namespace braid::test
