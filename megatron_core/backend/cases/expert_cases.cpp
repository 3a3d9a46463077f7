#include "megatron_core/backend/cases/expert_cases.h"

#include "megatron_core/formats/nf4.h"

namespace braid::cases {
namespace {

constexpr int64_t kGroups = 5;

// The first group and the fourth are empty, and the second has one row.
Tensor uneven_offsets(Operands& with) {
  const auto rows = static_cast<int32_t>(with.size.rows);
  return with.given(std::vector{0, 0, 1, rows * 3 / 4, rows * 3 / 4, rows});
}

// Matrices of two bands each, as a gate and an up projection are.
std::vector<kernel::EncodedBand> encoded_matrices(Operands& with, int64_t rows, int64_t columns) {
  std::vector<kernel::EncodedBand> bands;
  for (const Range band : {Range{0, rows / 2}, Range{rows / 2, rows}}) {
    const Nf4Part part{{band.size(), columns, band.begin * columns, columns}};
    std::vector<int32_t> words;
    for (uint64_t group = 0; group < kGroups; ++group) {
      const auto draw = [&](Range some, std::span<float> values) {
        fill_normal({group}, {.row = some.begin}, 1, values);
      };
      const std::vector<int32_t> own = quantize_nf4(rows, columns, draw).pack(part);
      words.insert(words.end(), own.begin(), own.end());
    }
    bands.push_back({{with.given(words, part.words()), part}, band.size()});
  }
  return bands;
}

// Integers are compared through the rows that they gather.
void show_integers(Operands& with, const Tensor& integers, int64_t limit) {
  const Tensor table = with.floats(limit);
  for (int64_t column = 0; column < integers.columns(); ++column)
    with.run(kernel::GatherRows{table, integers.slice_columns({column, column + 1}),
                                with.floats(integers.rows())});
}

void sort_copies(Operands& with, const Tensor& chosen) {
  const auto [tokens, experts, each] = with.size;
  const auto integers = [&](int64_t rows, int64_t columns) { return with.integers(rows, columns, 1); };
  const kernel::SortCopies sort{.chosen = chosen,
                                .coordinates = with.integers(tokens, 2, 100),
                                .offsets = integers(experts + 1, 1),
                                .tokens = integers(chosen.size(), 1),
                                .labels = integers(chosen.size(), kernel::SortCopies::kLabels),
                                .copies = integers(tokens + 2, each),
                                .places = integers(chosen.size(), 1)};
  with.run(sort);
  for (const Tensor& result : {sort.offsets, sort.tokens, sort.labels, sort.copies, sort.places})
    show_integers(with, result, tokens * experts + 100);
  with.run(kernel::ScatterRows{.rows = with.matrix(chosen.size(), 1),
                               .indices = sort.places,
                               .table = with.floats(tokens * experts),
                               .are_distinct = true});
}

}  // namespace

// The second segment has no scored token, the third is another context rank's, and two rows are padding.
void routing(Operands& with) {
  const auto [tokens, experts, each] = with.size;
  const auto all = static_cast<int32_t>(tokens), third = all / 3;
  const Tensor segments = with.given(std::vector{0, third, third, 5, third, third + 2, 2, 0, third + 2,
                                                 third + 2, 9, 9, third + 2, all, all, 7},
                                     kernel::kSegmentColumns);
  const auto per_expert = [&](int64_t rows) { return with.matrix(rows, with.size.width, DType::Float32); };
  const Tensor logits = per_expert(tokens + 2), chosen = with.integers(tokens, each, 1);
  for (const RouterRule& rule : {RouterRule{each}, RouterRule{each, false, false, 1, 3, 2, 1},
                                 RouterRule{each, true, true, 2.5F, 3, 2, 2}}) {
    with.run(kernel::ChooseExperts{logits.slice_rows({0, tokens}), rule,
                                   rule.is_sigmoid ? with.floats(experts) : Tensor(), chosen});
    show_integers(with, chosen, experts);
    with.run(kernel::WeighExperts{logits, rule, chosen, per_expert(tokens + 2),
                                  rule.is_sigmoid ? per_expert(tokens + 2) : Tensor()});
    const Tensor counts = with.packed(segments.rows(), experts, DType::Float32);
    with.run(kernel::CountChoices{chosen, segments, counts});
    with.run(kernel::RouterLossTerms{logits,
                                     rule,
                                     segments,
                                     counts,
                                     with.packed(2, 1, DType::Float64),
                                     per_expert(tokens + 2),
                                     {0.5, 0.25}});
  }
  sort_copies(with, chosen);
}

void grouped_products(Operands& with) {
  const auto [rows, width, depth] = with.size;
  const Tensor offsets = uneven_offsets(with), in = with.matrix(rows, depth), wide = with.matrix();
  const Tensor stack = with.matrix(kGroups, width * depth);
  const Tensor masters = with.matrix(kGroups, width * depth, DType::Float32);
  const auto encoded = encoded_matrices(with, width, depth);
  const auto forward = [&](const Tensor& b, const Tensor& bias) {
    return kernel::Gemm{.a = in, .b = b, .out = with.matrix(), .bias = bias, .transpose_b = true};
  };
  const auto backward = [&](const Tensor& b) {
    return kernel::Gemm{
        .a = wide, .b = b, .out = with.matrix(in.rows(), in.columns()), .accumulate = true, .scale = 0.5F};
  };
  with.run(kernel::GroupedGemm{forward(stack, with.matrix(kGroups, width)), offsets});
  with.run(kernel::GroupedGemm{forward(masters, {}), offsets});
  with.run(kernel::GroupedGemm{forward({}, with.matrix(kGroups, width)), offsets, encoded});
  with.run(kernel::GroupedGemm{backward(stack), offsets});
  with.run(kernel::GroupedGemm{backward({}), offsets, encoded});
  with.run(kernel::GroupedGemm{
      {.a = wide, .b = in, .out = masters, .transpose_a = true, .accumulate = true, .scale = 2}, offsets});
  with.run(kernel::ExpandStack{encoded, with.matrix(kGroups, width * depth)});
  with.run(kernel::SumRows{wide, with.matrix(kGroups, width, DType::Float32), with.matrix(), {}, offsets});
  with.run(kernel::Dropout{wide, with.matrix(), with.mask(rows, 0.3F), with.integers(rows, 2, INT32_MAX)});
}

void exact_grouped_products(Operands& with) {
  constexpr kernel::Grid kFine{0x1p-32};
  const auto [rows, width, depth] = with.size;
  const Tensor offsets = uneven_offsets(with), in = with.matrix(rows, depth), wide = with.matrix();
  const Tensor stack = with.matrix(kGroups, width * depth),
               room = with.workspace(rows, width, DType::Float64);
  with.run(kernel::GroupedGemm{
      .product = {.a = in, .b = stack, .out = room, .transpose_b = true},
      .offsets = offsets,
      .grid = kFine,
      .leaf_ends = {1, depth / 2, depth},
      .rounding = kernel::RoundSums{room, with.matrix(), with.matrix(), kFine, with.floats(1)}});
  with.run(kernel::GroupedGemm{.product = {.a = wide, .out = with.matrix(rows, depth, DType::Float64)},
                               .offsets = offsets,
                               .encoded_b = encoded_matrices(with, width, depth),
                               .grid = kFine,
                               .leaf_ends = {width / 2, width}});
  std::vector<int32_t> coordinates;
  for (int32_t row = 0; row < rows; ++row) coordinates.insert(coordinates.end(), {row / 29, row % 29 * 3});
  with.run(kernel::GroupedGemm{.product = {.a = wide,
                                           .b = in,
                                           .out = with.matrix(kGroups, width * depth, DType::Float64),
                                           .transpose_a = true,
                                           .accumulate = true},
                               .offsets = offsets,
                               .grid = kFine,
                               .coordinates = with.given(coordinates, 2),
                               .leaf_places = 64});
  with.run(kernel::SumRows{wide, with.matrix(kGroups, width, DType::Float64), {}, kFine, offsets});
}

}  // namespace braid::cases
