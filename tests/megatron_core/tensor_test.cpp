// Element types, views, the pool and randomness.
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "tests/support/helpers.h"
#include "tests/support/matrix.h"

namespace braid::test {
namespace {

// Each finite value converts back to itself, and each midpoint between neighbours goes to the even one.
template <class Half>
void expect_nearest_even(uint16_t largest_finite) {
  for (uint16_t bits = 0; bits < largest_finite; ++bits) {
    const auto low = static_cast<float>(Half{bits});
    const float middle = low + (static_cast<float>(Half{static_cast<uint16_t>(bits + 1)}) - low) / 2;
    ASSERT_EQ(Half::from(-low).bits, bits | 0x8000);
    ASSERT_EQ(Half::from(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half::from(std::nextafter(middle, 0.F)).bits, bits);
    ASSERT_EQ(Half::from(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_TRUE(std::isnan(static_cast<float>(Half::from(std::bit_cast<float>(0x7f800001U)))));
  EXPECT_EQ(static_cast<float>(Half::from(std::numeric_limits<float>::max())), INFINITY);
}

TEST(SixteenBits, RoundToNearestEven) {
  expect_nearest_even<BFloat16>(0x7f7f);
  expect_nearest_even<Float16>(0x7bff);
  EXPECT_EQ(static_cast<float>(Float16{0x7bff}), 65504);
  EXPECT_EQ(static_cast<float>(Float16{1}), 0x1p-24F);
}

TEST(Tensor, SlicesShareMemoryAndCheckTheirBounds) {
  Device device(make_cpu_backend());
  const Tensor whole = device.zeros(DType::Float32, 3, 3);
  device.run(kernel::Fill{.out = whole.slice_rows({1, 3}).slice_columns({0, 2}), .value = 7});
  EXPECT_EQ(device.download(whole), (std::vector<float>{0, 0, 0, 7, 7, 0, 7, 7, 0}));
  EXPECT_TRUE(fails([&] { whole.slice_rows({2, 4}); }, {"[2, 4)", "3 rows"}));
  EXPECT_TRUE(fails([&] { whole.slice_columns({0, 2}).flat(); }, {"reshape"}));
}

TEST(Pool, BlocksNeverOverlapAndMergeWhenFreed) {
  const auto backend = make_cpu_backend();
  Pool pool(*backend);
  pool.allocate(64 << 20);
  std::mt19937 random(1);
  std::map<std::byte*, std::pair<int64_t, std::shared_ptr<std::byte>>> live;
  for (int turn = 0; turn < 5000; ++turn) {
    const auto bytes = static_cast<int64_t>(1 + random() % 100'000);
    const auto block = pool.allocate(bytes);
    const auto placed = live.try_emplace(block.get(), bytes, block).first;
    ASSERT_TRUE(placed == live.begin() ||
                std::prev(placed)->first + std::prev(placed)->second.first <= block.get());
    ASSERT_TRUE(std::next(placed) == live.end() || block.get() + bytes <= std::next(placed)->first);
    if (live.size() > 50) live.erase(std::next(live.begin(), static_cast<int>(random() % 50)));
  }
  live.clear();
  pool.allocate(64 << 20);
  EXPECT_EQ(pool.usage().in_use, 0);
  EXPECT_EQ(pool.usage().reserved, 64 << 20);
}

TEST(Pool, TakesSizesBeyond32Bits) {
  Device device(make_cpu_backend());
  const Tensor huge =
      device.empty(DType::BFloat16, int64_t{1} << 21, 1025);  // only its last row is ever touched
  const Tensor last = huge.slice_rows({huge.rows() - 1, huge.rows()});
  device.run(kernel::Fill{.out = last, .value = 3});
  EXPECT_GT(last.address() - huge.address(), int64_t{1} << 32);
  EXPECT_EQ(device.download(last), std::vector<float>(1025, 3));
}

TEST(Random, AValueDependsOnlyOnItsPosition) {
  const RandomKey key = RandomKey{7}.derive("weight");
  std::vector<float> whole(23);
  std::vector<float> part(10);
  for (const auto fill : {fill_normal, fill_dropout_mask}) {
    fill(key, {.row = 5}, 0.5, whole);
    fill(key, {.row = 5, .column = 7}, 0.5, part);
    EXPECT_TRUE(std::equal(part.begin(), part.end(), whole.begin() + 7));
    std::set<std::vector<float>> seen{whole};
    for (const RandomPosition other :
         {RandomPosition{1, 0, 5}, RandomPosition{0, 1, 5}, RandomPosition{0, 0, 6}}) {
      fill(key, other, 0.5, whole);
      EXPECT_TRUE(seen.insert(whole).second);
    }
  }
}

TEST(Random, HasTheRightMoments) {
  std::vector<float> values(200'000);
  const auto moment = [&](int power) {
    const auto add = [&](double sum, float value) { return sum + std::pow(value, power); };
    return std::accumulate(values.begin(), values.end(), 0.0, add) / static_cast<double>(values.size());
  };
  fill_normal(RandomKey{1}, {}, 2, values);
  EXPECT_NEAR(moment(1), 0, 0.02);
  EXPECT_NEAR(moment(2), 4, 0.05);
  EXPECT_NEAR(moment(4), 3 * 16, 1.5);
  fill_dropout_mask(RandomKey{1}, {}, 0.2F, values);
  EXPECT_EQ(std::set(values.begin(), values.end()), (std::set{0.F, 1.25F}));
  EXPECT_NEAR(moment(1), 1, 0.005);
}

TEST(Random, PermutesAnyCount) {
  for (const int64_t count : {1, 2, 3, 16, 17, 1000}) {
    std::set<int64_t> seen;
    int64_t unmoved = 0;
    for (int64_t index = 0; index < count; ++index) {
      seen.insert(permuted_index(RandomKey{3}, index, count));
      unmoved += permuted_index(RandomKey{3}, index, count) == index ? 1 : 0;
    }
    EXPECT_EQ(std::ssize(seen), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
    EXPECT_LT(unmoved, 6);
  }
}

}  // namespace
}  // namespace braid::test
