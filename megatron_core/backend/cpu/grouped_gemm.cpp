#include "megatron_core/backend/cpu/grouped_gemm.h"

#include "megatron_core/backend/cpu/kernels.h"

namespace braid::cpu {
namespace {

Tensor matrix_in(const Tensor& stack, int64_t group, int64_t columns) {
  return stack.slice_rows({group, group + 1}).reshape(stack.columns() / columns, columns);
}

std::vector<kernel::EncodedBand> bands_in(std::vector<kernel::EncodedBand> stack, int64_t group) {
  for (kernel::EncodedBand& band : stack) band.in.words = matrix_in(band.in.words, group, 1);
  return stack;
}

// out = the block of an encoded matrix that begins at this row and column.
void expand_block(Team& team, std::span<const kernel::EncodedBand> bands, int64_t row, int64_t column,
                  const Tensor& out) {
  Range of_band{-row, -row};  // counted from the first row of `out`
  for (const kernel::EncodedBand& band : bands) {
    of_band = {of_band.end, of_band.end + band.rows};
    const Range wanted = overlap(of_band, {0, out.rows()});
    if (wanted.size() <= 0) continue;
    kernel::EncodedRows in = band.in;
    in.first_row += wanted.begin - of_band.begin;
    run(team, kernel::ExpandRows{in, out.slice_rows(wanted), column});
  }
}

// Cuts the tensors that have the shape of the product's result.
void cut_result(kernel::LeafGemm& op, Range rows, Range columns) {
  const auto cut = [&](Tensor& tensor) {
    if (tensor) tensor = tensor.slice_rows(rows).slice_columns(columns);
  };
  cut(op.product.out);
  if (!op.rounding) return;
  for (Tensor* tensor : {&op.rounding->sums, &op.rounding->out, &op.rounding->addend}) cut(*tensor);
}

// The product for some columns of the result, but for its `b`.
kernel::LeafGemm for_columns(kernel::LeafGemm op, Range columns) {
  cut_result(op, {0, op.product.out.rows()}, columns);
  if (op.product.bias) op.product.bias = op.product.bias.slice_rows(columns);
  return op;
}

// One group's product, if the groups divide the sum.
kernel::LeafGemm over_rows(const kernel::GroupedGemm& op, int64_t group, Range rows) {
  kernel::LeafGemm own{.product = op.product, .grid = op.grid};
  own.product.a = op.product.a.slice_rows(rows);
  own.product.b = op.product.b.slice_rows(rows);
  own.product.out = matrix_in(op.product.out, group, op.product.b.columns());
  for (int64_t row = rows.begin + 1; op.grid && row <= rows.end; ++row) {
    if (row == rows.end || !kernel::continues_leaf(op.coordinates.row<int32_t>(row - 1),
                                                   op.coordinates.row<int32_t>(row), op.leaf_places))
      own.leaf_ends.push_back(row - rows.begin);
  }
  return own;
}

}  // namespace

void run(Team& team, const kernel::ExpandStack& op) {
  for (int64_t group = 0; group < op.out.rows(); ++group)
    expand_block(team, bands_in(op.in, group), 0, 0, matrix_in(op.out, group, op.in.front().in.part.columns));
}

void GroupedGemm::run(const kernel::GroupedGemm& op) {
  for (int64_t group = 0; group < op.groups(); ++group) {
    const Range rows = rows_of_group(op.offsets, group);
    if (rows.size() == 0) continue;
    op.product.transpose_a ? multiply(over_rows(op, group, rows)) : multiply_rows(op, group, rows);
  }
}

void GroupedGemm::multiply(const kernel::LeafGemm& product) {
  product.grid ? gemm_.run(product) : gemm_.run(product.product);
}

void GroupedGemm::multiply_rows(const kernel::GroupedGemm& op, int64_t group, Range rows) {
  kernel::LeafGemm own{op.product, op.leaf_ends, op.grid, op.rounding};
  kernel::Gemm& product = own.product;
  cut_result(own, rows, {0, product.out.columns()});
  product.a = product.a.slice_rows(rows);
  if (product.bias) product.bias = matrix_in(product.bias, group, 1);
  const bool reads_stored = !gemm_.uses_library();
  if (product.b) {
    product.b = matrix_in(product.b, group, op.columns_of_b());
    const bool is_readable =
        product.b.dtype() == product.a.dtype() || (reads_stored && product.a.dtype() == DType::Float32);
    return is_readable ? multiply(own) : multiply_converted(own, {});
  }
  const std::vector<kernel::EncodedBand> bands = bands_in(op.encoded_b, group);
  if (!reads_stored || !product.transpose_b) return multiply_converted(own, bands);
  Range columns;
  for (const kernel::EncodedBand& band : bands) {
    columns = {columns.end, columns.end + band.rows};
    kernel::LeafGemm part = for_columns(own, columns);
    part.product.encoded_b = band.in;
    multiply(part);
  }
}

// A band of the result's columns at a time, which bounds the scratch memory and cuts no sum.
void GroupedGemm::multiply_converted(const kernel::LeafGemm& whole,
                                     std::span<const kernel::EncodedBand> encoded) {
  constexpr int64_t kBandElements = 1 << 22, kBandMultiple = 64;
  const kernel::Gemm& product = whole.product;
  const Range depth{0, product.a.columns()};
  for_parts(
      {0, product.out.columns()}, ceil_div(kBandElements, depth.size()), kBandMultiple, [&](Range band) {
        const Range rows = product.transpose_b ? band : depth, columns = product.transpose_b ? depth : band;
        auto* memory = reinterpret_cast<std::byte*>(converted_.reserve(rows.size() * columns.size()));
        kernel::LeafGemm part = for_columns(whole, band);
        part.product.b = {
            {std::shared_ptr<std::byte>(), memory}, product.a.dtype(), rows.size(), columns.size()};
        part.product.forms_of_b = nullptr;
        if (product.b) {
          cpu::run(team_, kernel::Copy{product.b.slice_rows(rows).slice_columns(columns), part.product.b});
        } else {
          expand_block(team_, encoded, rows.begin, columns.begin, part.product.b);
        }
        multiply(part);
      });
}

}  // namespace braid::cpu
