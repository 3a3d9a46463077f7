// The CPU's kernels for a few rows must give the bits of those for many, since a request's text may not
// depend on its batch.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/formats/nf4.h"
#include "tests/support/matrix.h"

namespace braid::test {
namespace {

// Calls `body` with a device of two threads for each instruction set, and each type.
void for_devices_and_types(const std::function<void(Device&, DType)>& body) {
  for (const std::string& instruction_set : cpu_instruction_sets()) {
    Device device(
        make_cpu_backend({.threads = 2, .instruction_set = instruction_set, .gemm = GemmChoice::Own}));
    for (const DType dtype : {DType::Float32, DType::BFloat16, DType::Float16}) {
      SCOPED_TRACE(instruction_set + " " + std::string(name_of(dtype)));
      body(device, dtype);
    }
  }
}

Tensor drawn(Device& device, int64_t rows, int64_t columns, uint64_t seed, DType dtype) {
  std::vector<float> values(rows * columns);
  fill_normal({seed}, {}, 1, values);
  return device.cast(device.upload(values, columns), dtype);
}

constexpr int64_t kManyRows = 65;

// `product` lacks only its `out`, and has kManyRows rows. `plain_b` is its `b` in the type of `a`.
void expect_bits_of_many_rows(Device& device, kernel::Gemm product, const Tensor& plain_b) {
  const Tensor a = product.a;
  const auto result = [&](kernel::Gemm own, int64_t rows) {
    own.a = a.slice_rows({0, rows});
    own.out = drawn(device, kManyRows, plain_b.rows(), 9, a.dtype()).slice_rows({0, rows});
    device.run(own);
    return device.download(own.out);
  };
  product.transpose_b = true;
  kernel::Gemm plain = product;
  plain.b = plain_b;
  plain.encoded_b.reset();
  const std::vector<float> expected = result(plain, kManyRows);
  for (const int64_t rows : {1, 2, 7, 13, 33, 65})
    EXPECT_TRUE(result(product, rows) ==
                std::vector(expected.begin(), expected.begin() + rows * plain_b.rows()))
        << rows << " rows times " << plain_b.describe();
}

TEST(FewRows, HaveTheBitsOfMany) {
  for_devices_and_types([](Device& device, DType dtype) {
    for (const auto& [outputs, inputs] : {std::pair{77, 72}, {16, 776}, {40, 1560}, {33, 3200}}) {
      const Tensor a = drawn(device, kManyRows, inputs, 1, dtype),
                   b = drawn(device, outputs, inputs, 2, dtype);
      expect_bits_of_many_rows(device, {.a = a, .b = b, .bias = drawn(device, outputs, 1, 3, dtype)}, b);
      expect_bits_of_many_rows(device, {.a = a, .b = b, .accumulate = true, .scale = 0.3F}, b);
    }
  });
}

TEST(FewRows, ReadWeightsOfSixteenBitsAsIfWidenedFirst) {
  for_devices_and_types([](Device& device, DType stored) {
    const Tensor b = drawn(device, 70, 1000, 2, stored);
    expect_bits_of_many_rows(device, {.a = drawn(device, kManyRows, 1000, 1, DType::Float32), .b = b},
                             device.cast(b, DType::Float32));
  });
}

// The first part has whole blocks, and the second begins and ends inside blocks.
TEST(FewRows, ReadFourBitsAsIfExpandedFirst) {
  for (const auto& [columns, width] : {std::pair{Range{64, 1664}, 1728}, {Range{11, 1651}, 1700}}) {
    const Nf4Matrix matrix = quantize_nf4(80, width, [](Range band, std::span<float> values) {
      fill_normal({3}, {.row = band.begin}, 1, values);
    });
    const Nf4Part part{{75, columns.size(), int64_t{2} * width + columns.begin, width}, true};
    std::vector<float> values(70 * part.columns);
    matrix.decode({5, 75}, columns, values);
    for_devices_and_types([&](Device& device, DType dtype) {
      const kernel::EncodedRows encoded{device.upload(matrix.pack(part)), part, 3};
      expect_bits_of_many_rows(device,
                               {.a = drawn(device, kManyRows, part.columns, 1, dtype), .encoded_b = encoded},
                               device.cast(device.upload(values, part.columns), dtype));
    });
  }
}

TEST(FewRows, HaveTheExactSumsOfMany) {
  for_devices_and_types([](Device& device, DType dtype) {
    const Tensor a = drawn(device, kManyRows, 2400, 1, dtype), b = drawn(device, 50, 2400, 2, dtype);
    const auto result = [&](int64_t rows) {
      const kernel::Grid grid{0x1p-32};
      const kernel::RoundSums rounding{device.empty(DType::Float64, rows, 50),
                                       device.empty(DType::Float32, rows, 50),
                                       {},
                                       grid,
                                       device.zeros(DType::Float32, 1)};
      const kernel::Gemm product{
          .a = a.slice_rows({0, rows}), .b = b, .out = rounding.sums, .transpose_b = true};
      device.run(kernel::LeafGemm{product, {8, 104, 400, 2400}, grid, rounding});
      return device.download(rounding.out.slice_rows({0, 1}));
    };
    EXPECT_EQ(result(1), result(kManyRows));
    EXPECT_EQ(result(20), result(kManyRows));
  });
}

// The sequence passes a block of keys, and its pages lie backwards.
void expect_bits_of_whole_sequence(Device& device, DType dtype, int64_t head_size, kernel::Attention whole) {
  constexpr int32_t kTokens = 600, kPage = kernel::PageTable::kPageTokens;
  whole.query = drawn(device, kTokens, 6 * head_size, 1, dtype);
  whole.key = drawn(device, kTokens, head_size, 2, dtype);
  whole.value = drawn(device, kTokens, head_size, 3, dtype);
  whole.segment_offsets = {0, kTokens};
  whole.head_size = head_size;
  whole.out = device.empty_like(whole.query);
  whole.log_sum_exp = device.empty(DType::Float32, kTokens, 6);
  device.run(whole);

  std::vector<int32_t> order(ceil_div(kTokens, kPage));
  std::iota(order.rbegin(), order.rend(), 0);
  const Tensor pages = device.empty(dtype, std::ssize(order), 2 * int64_t{kPage} * head_size),
               out = device.empty_like(whole.out);
  device.run(kernel::Fill{pages, NAN});
  int32_t past = 0;
  for (const int32_t count : {1, 1, 29, 1, 1, 1, 70, 1, 404, 1, 1, 1, 1, 1, 50, 1, 1, 33, 1}) {
    const Range rows{past, past + count};
    std::vector<int32_t> places;
    for (int32_t place = past; place < rows.end; ++place) places.insert(places.end(), {0, place});
    kernel::Attention fresh = whole;
    for (Tensor* input : {&fresh.query, &fresh.key, &fresh.value}) *input = input->slice_rows(rows);
    fresh.out = out.slice_rows(rows);
    fresh.log_sum_exp = {};
    fresh.segment_offsets = {0, count};
    device.run(kernel::PagedAttention{
        fresh, pages,
        std::make_shared<kernel::PageTable>(
            kernel::PageTable{{past}, device.upload(order, std::ssize(order)), device.upload(places, 2)})});
    past += count;
  }
  ASSERT_EQ(past, kTokens);
  EXPECT_TRUE(device.download(out) == device.download(whole.out)) << "head size " << head_size;
}

TEST(AttentionOverPages, HasTheBitsOfTheWholeSequence) {
  for_devices_and_types([](Device& device, DType dtype) {
    expect_bits_of_whole_sequence(device, dtype, 80, {});
    expect_bits_of_whole_sequence(device, dtype, 7,
                                  {.rules = {.window = 70}, .precision = MatmulPrecision::High});
    expect_bits_of_whole_sequence(
        device, dtype, 16,
        {.rules = {.window = 70, .scale = 0.4F, .cap = 3}, .sinks = drawn(device, 6, 1, 4, DType::Float32)});
  });
}

// kernel::SampleTokens's definition, by sorting.
int32_t plainly_sampled(std::span<const float> logits, std::span<const float> rules, RandomKey key) {
  std::vector<int32_t> kept(logits.size());
  std::iota(kept.begin(), kept.end(), 0);
  std::ranges::stable_sort(kept, std::greater(), [&](int32_t token) { return logits[token]; });
  const auto weight = [&, largest = logits[kept[0]]](int32_t token) {
    return std::exp((logits[token] - double{largest}) / rules[0]);
  };
  const auto mass_above = [&](double least) {
    double mass = 0;
    for (const int32_t token : kept) mass += weight(token) > least ? weight(token) : 0;
    return mass;
  };
  if (rules[0] == 0) return kept[0];
  if (rules[1] > 0)
    std::erase_if(kept, [&, least = weight(kept[static_cast<size_t>(rules[1]) - 1])](int32_t token) {
      return weight(token) < least;
    });
  const double wanted = rules[2] * mass_above(0);
  const auto end = std::ranges::partition_point(kept, [&](int32_t token) {
    return weight(token) == 1 || (mass_above(weight(token)) < wanted && weight(token) >= rules[3]);
  });
  std::vector<uint32_t> words(logits.size());
  fill_random_words(key, {}, words);
  return *std::ranges::max_element(kept.begin(), end, {}, [&](int32_t token) {
    return weight(token) / -std::log1p(-(words[token] + 0.5) / 0x1p32);
  });
}

TEST(SampledTokens, AreThoseOfTheDefinition) {
  constexpr int64_t kDraws = 60, kVocabulary = 701;
  Device device(make_cpu_backend({.threads = 2}));
  // Rounding to bf16 makes ties.
  const Tensor logits = device.cast(drawn(device, kDraws, kVocabulary, 5, DType::BFloat16), DType::Float32);
  const std::vector<float> values = device.download(logits);
  for (const std::vector<float>& rules : std::vector<std::vector<float>>{{0, 0, 1, 0},
                                                                         {1, 0, 1, 0},
                                                                         {0.05F, 0, 1, 0},
                                                                         {3, 7, 1, 0},
                                                                         {0.8F, 0, 0.3F, 0},
                                                                         {2, 0, 1, 0.6F},
                                                                         {2, 40, 0.2F, 0.1F},
                                                                         {1, 0, 0, 0}}) {
    std::vector<float> all;
    std::vector<int32_t> keys, expected, found(kDraws);
    for (int32_t row = 0; row < kDraws; ++row) {
      all.insert(all.end(), rules.begin(), rules.end());
      keys.insert(keys.end(), {row, 1});
      expected.push_back(plainly_sampled(std::span(values).subspan(row * kVocabulary, kVocabulary), rules,
                                         {(uint64_t{1} << 32) + row}));
    }
    const Tensor tokens = device.upload(found);
    device.run(kernel::SampleTokens{logits, device.upload(all, 4), device.upload(keys, 2), tokens});
    device.backend().read(tokens, found.data());
    EXPECT_EQ(found, expected) << testing::PrintToString(rules);
  }
}

TEST(SampledTokens, AreNoneWhereTheLogitsAreBroken) {
  Device device(make_cpu_backend());
  const Tensor logits = device.upload(
      std::vector<float>{1, NAN, 0, 1, INFINITY, 0, -INFINITY, -INFINITY, -INFINITY, -INFINITY, 2, -INFINITY},
      3);
  for (const float temperature : {0.F, 1.F}) {
    std::vector<float> rules;
    for (int row = 0; row < 4; ++row) rules.insert(rules.end(), {temperature, 0, 0.9F, 0});
    std::vector<int32_t> found(4);
    const Tensor tokens = device.upload(found);
    device.run(kernel::SampleTokens{logits, device.upload(rules, 4),
                                    device.upload(std::vector<int32_t>(8), 2), tokens});
    device.backend().read(tokens, found.data());
    EXPECT_EQ(found, (std::vector{-1, -1, -1, 1}));
  }
}

}  // namespace
}  // namespace braid::test
