#include "megatron_core/backend/cuda/matmul.h"

#include <algorithm>

#include "megatron_core/backend/cuda/exact_sums.h"
#include "megatron_core/backend/cuda/kernels.h"
#include "megatron_core/support/error.h"

namespace braid::cuda {
namespace {

constexpr int64_t kUnit = 8;                         // elements: 16 bytes in 16 bits
constexpr int64_t kMostProducts = int64_t{1} << 26;  // fp32 elements of scratch memory

bool is_aligned(const Tensor& tensor) { return alignment_of(tensor, tensor.stride()) >= 16; }

[[noreturn]] void fail_without_algorithm(const kernel::Gemm& op) {
  fail("cuBLASLt has no algorithm for {} times {} into {}", op.a.describe(), op.b.describe(),
       op.out.describe());
}

struct Units {
  int64_t rows = kUnit, columns = kUnit;
};

// Scratch memory for as many matrices, with both sides rounded up to whole units.
Matrices padded_like(Queue& queue, Queue::Scratch kind, DType dtype, const Matrices& matrices, Units units,
                     Tensor& all) {
  const int64_t rows = round_up(matrices.first.rows(), units.rows);
  all = queue.scratch(kind, dtype, matrices.count * rows, round_up(matrices.first.columns(), units.columns));
  return {all.slice_rows({0, rows}), matrices.count, rows * all.columns()};
}

// The matrices themselves if they are aligned and of whole units, and else a padded copy.
Matrices aligned(Queue& queue, Queue::Scratch kind, const Matrices& matrices, Units units) {
  const Tensor& first = matrices.first;
  if (is_aligned(first) && first.rows() % units.rows == 0 && first.columns() % units.columns == 0 &&
      matrices.step % kUnit == 0)
    return matrices;
  Tensor all;
  Matrices copy = padded_like(queue, kind, first.dtype(), matrices, units, all);
  pad(queue, matrices, all);
  return copy;
}

}  // namespace

kernel::Gemm part_of(kernel::Gemm op, Dimension dimension, Range range) {
  const auto cut = [&](Tensor& tensor, bool by_columns) {
    tensor = by_columns ? tensor.slice_columns(range) : tensor.slice_rows(range);
  };
  if (dimension != Dimension::N) cut(op.a, (dimension == Dimension::K) != op.transpose_a);
  if (dimension != Dimension::M) cut(op.b, (dimension == Dimension::N) != op.transpose_b);
  if (dimension != Dimension::K) cut(op.out, dimension == Dimension::N);
  return op;
}

// cuBLASLt's fast kernels need rows whose length is a multiple of 16 bytes, which an odd vocabulary's logits
// lack. If the rows' strides are aligned, the product is split into an aligned part and a short tail.
void Matmul::run(const kernel::Gemm& op, const Batch& batch) {
  if (is_invariant_) return run_invariant(op, batch, {}, kUnit);
  constexpr int64_t kShortest = 64;
  const bool is_out_odd = op.out.columns() % kUnit != 0;
  const int64_t length = is_out_odd ? op.out.columns() : op.a.columns();
  if (length % kUnit == 0 || length < kShortest || batch.count > 1 || op.bias || !is_aligned(op.a) ||
      !is_aligned(op.b) || !is_aligned(op.out))
    return run_whole(op, batch);
  const Dimension odd = is_out_odd ? Dimension::N : op.transpose_a ? Dimension::M : Dimension::K;
  // Along k the tail goes first, so that a 16-bit result rounds the tail's small sum, and then only the
  // total.
  run_whole(part_of(op, odd, {length - length % kUnit, length}), batch);
  kernel::Gemm aligned = part_of(op, odd, {0, length - length % kUnit});
  aligned.accumulate |= odd == Dimension::K;
  run_whole(aligned, batch);
}

// Some algorithms take the part of k that fills no whole tile first, which regroups all the later terms.
void Matmul::run_with_zero_tail(const kernel::Gemm& op, const Batch& batch) {
  constexpr int64_t kDeepestTile = 64;
  is_invariant_ ? run_invariant(op, batch, {}, kDeepestTile) : run(op, batch);
}

// cuBLASLt's epilogue adds a bias only if the bias has the result's type. On poorly aligned operands, the
// heuristic may offer an algorithm that then faults. In both cases the bias is added afterwards.
void Matmul::run_whole(const kernel::Gemm& op, const Batch& batch) {
  const bool fuses_bias = op.bias && op.bias.dtype() == op.out.dtype() && alignment_of(op.bias) >= 16 &&
                          is_aligned(op.a) && is_aligned(op.b) && is_aligned(op.out);
  Cublas& cublas =
      queue_.keeps_rows_apart() && !op.transpose_a && batch.count == 1 ? for_all_rows_ : fastest_;
  if (fuses_bias && cublas.run(queue_, op, batch)) return;
  kernel::Gemm plain = op;
  plain.bias = {};
  if (!cublas.run(queue_, plain, batch)) fail_without_algorithm(op);
  if (op.bias) cuda::run(queue_, kernel::Add{.a = op.out, .b = as_row(op.bias), .out = op.out});
}

// Neighbouring leaves of one length are a batch, whose sums are read and written once. A batch leaves room
// for bands of enough rows to fill the library's tiles.
void Matmul::run(const kernel::LeafGemm& op) {
  constexpr int64_t kLeastBand = 256, kLargestBatch = 1024;
  const kernel::Gemm& whole = op.product;
  const int64_t band_size = round_up(std::min(whole.out.rows(), kLeastBand), kUnit) * whole.out.columns();
  const int64_t most = std::clamp<int64_t>(kMostProducts / std::max<int64_t>(band_size, 1), 1, kLargestBatch);
  const std::vector<int64_t>& ends = op.leaf_ends;
  for (int64_t leaf = 0, count = 0; leaf < std::ssize(ends); leaf += count) {
    const int64_t begin = leaf == 0 ? 0 : ends[leaf - 1], length = ends[leaf] - begin;
    const int64_t limit = std::min(std::ssize(ends) - leaf, length == 1 ? INT64_MAX : most);
    for (count = 1; count < limit && ends[leaf + count] == ends[leaf] + count * length;) ++count;
    kernel::Gemm part = part_of(whole, Dimension::K, {begin, begin + (length == 1 ? count : length)});
    part.accumulate |= begin > 0;
    const Batch batch{count, length * (whole.transpose_a ? whole.a.stride() : 1),
                      length * (whole.transpose_b ? 1 : whole.b.stride())};
    length == 1 ? multiply_single_leaves(queue_, part, op.grid)
                : run_invariant(part, count > 1 ? batch : Batch(), op.grid, kUnit);
  }
}

// The result is made in bands of rows, which bounds the scratch memory. On a grid, the batch is of leaves.
void Matmul::run_invariant(const kernel::Gemm& op, const Batch& batch, kernel::Grid grid,
                           int64_t depth_unit) {
  const int64_t band = round_up(ceil_div(kMostProducts, batch.count * op.out.columns()), kUnit);
  for (int64_t first = 0; first < op.out.rows(); first += band)
    run_padded(part_of(op, Dimension::M, block_at(first, band, op.out.rows())), batch, grid, depth_unit);
}

// cuBLASLt sees only aligned operands, and gives only the fp32 product, so that one algorithm serves every
// case.
void Matmul::run_padded(const kernel::Gemm& op, const Batch& batch, kernel::Grid grid, int64_t depth_unit) {
  const Matrices a =
      aligned(queue_, Queue::Scratch::PaddedA, {op.a, batch.count, batch.a}, {.columns = depth_unit});
  const Matrices b =
      aligned(queue_, Queue::Scratch::PaddedB, {op.b, batch.count, batch.b}, {.rows = depth_unit});
  Tensor products;
  const Matrices out =
      padded_like(queue_, Queue::Scratch::Products, DType::Float32, {op.out, batch.count}, {}, products);
  const kernel::Gemm product{.a = a.first,
                             .b = b.first,
                             .out = out.first,
                             .transpose_a = op.transpose_a,
                             .transpose_b = op.transpose_b,
                             .scale = op.scale,
                             .precision = op.precision};
  if (!pinned_) pinned_.emplace(Cublas::Algorithms::OneForAllShapes);
  if (!pinned_->run(queue_, product, {batch.count, a.step, b.step, out.step}))
    fail_without_algorithm(product);
  grid ? add_leaves(queue_, op, batch.count, products, grid) : finish_products(queue_, op, batch, products);
}

}  // namespace braid::cuda
