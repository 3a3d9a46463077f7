#include "megatron_core/backend/cpu/panel_gemm.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "megatron_core/backend/cpu/gemm.h"

namespace braid::cpu {
namespace {

constexpr int64_t kTileRows = PanelProduct::kTileRows;
constexpr int64_t kDepth = 768;        // six rows of `a` this long leave room in L1
constexpr int64_t kStridedDepth = 64;  // the depth for a transposed `a` read in place: a cache line each step
constexpr int64_t kPanelFloats = 48 * 1024;  // a block of `b`, in under half of L2
// A 16-bit result is summed in fp32, in blocks of at most kRows by kColumns.
constexpr int64_t kRows = 1536;
constexpr int64_t kColumns = 1024;

// Calls `body` with nearly equal parts of a range. Each part is at most `most` long before it is rounded up
// to a multiple of `unit`; the last part takes what is left.
template <class Body>
void for_parts(Range range, int64_t most, int64_t unit, Body body) {
  const int64_t size = round_up(ceil_div(range.size(), ceil_div(range.size(), most)), unit);
  for (int64_t first = range.begin; first < range.end; first += size) body(block_at(first, size, range.end));
}

Range units_part(int64_t extent, int64_t unit, int64_t parts, int64_t index) {
  const Range units = even_part(ceil_div(extent, unit), parts, index);
  return {std::min(units.begin * unit, extent), std::min(units.end * unit, extent)};
}

// How many parts to cut the result's rows into. Each thread packs the operands of its own rectangle of the
// result, and so waits for no other thread. Squarer rectangles need less packing.
int64_t row_parts(int64_t m, int64_t n, int threads) {
  int64_t best = 1;
  const auto edges = [&](int64_t parts) { return ceil_div(m, parts) + ceil_div(n, threads / parts); };
  for (int64_t parts = 2; parts <= threads; ++parts) {
    if (threads % parts == 0 && edges(parts) <= edges(best)) best = parts;
  }
  return best;
}

Tensor block_of(const Tensor& tensor, bool transposed, Range rows, Range columns) {
  if (transposed) std::swap(rows, columns);
  return tensor.slice_rows(rows).slice_columns(columns);
}

// A run of k that is packed and multiplied at once.
struct DepthBlock {
  Range k;
  std::vector<Range> leaves;       // from the block's start; a product without a grid has one
  std::vector<int64_t> step_ends;  // where each leaf ends among the kernel's steps

  int64_t steps() const { return step_ends.back(); }
};

// A product, and how its depth is cut.
struct CutProduct {
  // Short leaves share a block. A leaf that is too long for a block is cut into leaves by its length alone.
  CutProduct(const kernel::Gemm& product, std::span<const int64_t> leaf_ends, kernel::Grid sums_grid,
             const VectorKernels& kernels)
      : op(product),
        grid(sums_grid),
        has_pairs(op.a.dtype() == DType::BFloat16 && kernels.takes_pairs && has_bf16_gemm()),
        strides_a(!grid && op.a.dtype() == DType::Float32 && op.transpose_a &&
                  op.out.columns() <= kWidestPanel) {
    const int64_t most_steps = strides_a ? kStridedDepth : kDepth, in_step = has_pairs ? 2 : 1;
    int64_t begin = 0;
    for (const int64_t end : leaf_ends) {
      for_parts({std::exchange(begin, end), end}, most_steps * in_step, 4, [&](Range leaf) {
        const int64_t steps = ceil_div(leaf.size(), in_step);
        if (!grid || blocks.empty() || blocks.back().steps() + steps > most_steps) blocks.push_back({leaf});
        DepthBlock& block = blocks.back();
        block.k.end = leaf.end;
        block.step_ends.push_back(steps + (block.leaves.empty() ? 0 : block.steps()));
        block.leaves.push_back(leaf.shifted(-block.k.begin));
      });
    }
  }

  const kernel::Gemm& op;
  kernel::Grid grid;
  bool has_pairs;  // a step of the kernel takes two values of k
  bool strides_a;  // `a` is transposed, and read in place: it is used too little to repay a copy
  std::vector<DepthBlock> blocks;
};

// A bf16 block as words, each with two neighbours in depth. Every leaf begins a word of its own.
Tensor as_pairs(const Worker& worker, const Tensor& block, bool is_deep_in_rows, const DepthBlock& depth,
                int scratch) {
  const int64_t rows = is_deep_in_rows ? depth.steps() : block.rows();
  const int64_t columns = is_deep_in_rows ? block.columns() : depth.steps();
  float* next = worker.scratch(scratch, rows * columns);
  Tensor words({std::shared_ptr<std::byte>(), reinterpret_cast<std::byte*>(next)}, DType::Float32, rows,
               columns);
  if (is_deep_in_rows) {
    for (const Range leaf : depth.leaves) {
      for (int64_t k = leaf.begin; k < leaf.end; k += 2, next += columns)
        worker.kernels.pair_up(block.row<uint16_t>(k),
                               k + 1 < leaf.end ? block.row<uint16_t>(k + 1) : nullptr, next, columns);
    }
    return words;
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (const Range leaf : depth.leaves) {
      next[(leaf.size() - 1) / 2] = 0;
      std::memcpy(next, block.address(row, leaf.begin), leaf.size() * sizeof(uint16_t));
      next += ceil_div(leaf.size(), 2);
    }
  }
  return words;
}

// One thread's rectangle of the result.
class Rectangle {
 public:
  Rectangle(const CutProduct& product, const Worker& worker)
      : cut_(product), op_(product.op), worker_(worker), width_(worker.kernels.panel_width) {}

  void run(Range rows, Range columns) {
    const bool is_narrow = size_of(op_.out.dtype()) < size_of(DType::Float32);
    for_parts(rows, kRows, kTileRows, [&](Range m) {
      for_parts(columns, is_narrow ? kColumns : columns.size(), width_, [&](Range n) {
        if (!is_narrow) return add_products(m, n, op_.out.address(m.begin, n.begin), op_.out.stride());
        float* sums = worker_.scratch(3, m.size() * n.size());
        if (op_.accumulate) worker_.load_block(op_.out, m, n, sums);
        add_products(m, n, sums, n.size());
        worker_.store_block(sums, op_.out, m, n);
      });
    });
  }

 private:
  // `sums` are doubles in a product with leaves, and else floats.
  void add_products(Range m, Range n, void* sums, int64_t sums_row) {
    for (const DepthBlock& depth : cut_.blocks) add_product(m, n, depth, sums, sums_row);
  }

  void add_product(Range m, Range n, const DepthBlock& depth, void* sums, int64_t sums_row) {
    const Range k = depth.k;
    const int64_t steps = depth.steps();
    // Each panel has a spare row, which keeps the panels off each other's cache sets.
    PanelProduct product{.panel_size = (steps + 1) * width_,
                         .out_row = sums_row,
                         .k = steps,
                         .scale = op_.scale,
                         .accumulate = op_.accumulate || k.begin > 0,
                         .has_pairs = cut_.has_pairs};
    const Tensor whole_a = block_of(op_.a, op_.transpose_a, m, k);
    const int64_t tile_size =
        lay_out_a(cut_.has_pairs ? as_pairs(worker_, whole_a, op_.transpose_a, depth, 4) : whole_a, product);
    const float* a = product.a;
    for_parts(n, std::max(kWidestPanel, kPanelFloats / steps), 2 * width_, [&](Range block) {
      const int64_t padded = round_up(block.size(), width_);
      float* panels = worker_.scratch(1, padded * (steps + 2));
      Tensor b = block_of(op_.b, op_.transpose_b, k, block);
      if (cut_.has_pairs) b = as_pairs(worker_, b, !op_.transpose_b, depth, 5);
      pack_block(worker_, b, op_.transpose_b, panels, product.panel_size,
                 worker_.scratch(2, kWidestPanel * b.columns()));
      if (op_.bias && k.begin == 0) {
        float* bias = panels + padded * (steps + 1);
        std::fill_n(bias, padded, 0.F);
        worker_.kernels.widen(op_.bias.dtype(), op_.bias.address(0, block.begin), bias, block.size());
        product.bias = bias;
      }
      product.b = panels;
      product.n = block.size();
      for (int64_t row = 0; row < m.size(); row += kTileRows) {
        product.a = a + row / kTileRows * tile_size;
        product.m = std::min(kTileRows, m.size() - row);
        const int64_t place = row * sums_row + (block.begin - n.begin);
        if (cut_.grid) {
          worker_.kernels.multiply_leaves(
              product, {depth.step_ends, cut_.grid.step, static_cast<double*>(sums) + place});
        } else {
          product.out = static_cast<float*>(sums) + place;
          worker_.kernels.multiply_panels(product);
        }
      }
    });
  }

  // Points `product` at a block of `a`, and returns the floats from one tile of rows to the next.
  // fp32 rows need no copy.
  int64_t lay_out_a(const Tensor& a, PanelProduct& product) const {
    const bool is_wide = a.dtype() == DType::Float32;
    if (op_.transpose_a && !cut_.strides_a) return pack_columns(a, product);
    float* rows = is_wide ? a.row<float>(0) : worker_.scratch(0, a.size());
    if (!is_wide) worker_.load_block(a, {0, a.rows()}, {0, a.columns()}, rows);
    product.a = rows;
    product.a_row = is_wide ? a.stride() : a.columns();
    product.a_step = 1;
    if (op_.transpose_a) std::swap(product.a_row, product.a_step);
    return kTileRows * product.a_row;
  }

  // Packs a transposed `a` into tiles. Several rows are taken at once, so that each tile
  // gets whole cache lines.
  int64_t pack_columns(const Tensor& a, PanelProduct& product) const {
    constexpr int64_t kAtOnce = 8;
    const int64_t tile_size = kTileRows * (a.rows() + kAtOnce);
    const int64_t padded = round_up(a.columns(), kTileRows);
    float* tiles = worker_.scratch(0, padded / kTileRows * tile_size);
    float* spare = worker_.scratch(2, kAtOnce * padded);
    for (int64_t first = 0; first < a.rows(); first += kAtOnce) {
      const int64_t count = std::min(kAtOnce, a.rows() - first);
      std::array<const float*, kAtOnce> rows{};
      for (int64_t row = 0; row < count; ++row)
        rows[row] = worker_.load(a, first + row, spare + row * padded);
      float* to = tiles + first * kTileRows;
      int64_t column = 0;
      for (; column + kTileRows <= a.columns(); column += kTileRows, to += tile_size) {
        for (int64_t row = 0; row < count; ++row)
          std::memcpy(to + row * kTileRows, rows[row] + column, kTileRows * sizeof(float));
      }
      for (int64_t row = 0; row < count && column < a.columns(); ++row)
        std::copy(rows[row] + column, rows[row] + a.columns(), to + row * kTileRows);
    }
    product.a = tiles;
    product.a_row = 1;
    product.a_step = kTileRows;
    return tile_size;
  }

  const CutProduct& cut_;
  const kernel::Gemm& op_;
  const Worker& worker_;
  int64_t width_;
};

void run_rectangles(Team& team, const CutProduct& product) {
  const int64_t m = product.op.out.rows();
  const int64_t n = product.op.out.columns();
  const int64_t down = row_parts(m, n, team.threads());
  const int64_t across = team.threads() / down;
  const Loop rectangles{.count = team.threads(), .cost = product.op.a.size() * n / 32 / team.threads()};
  team.for_each(rectangles, [&](const Worker& worker, int64_t index) {
    const Range rows = units_part(m, kTileRows, down, index / across);
    const Range columns = units_part(n, worker.kernels.panel_width, across, index % across);
    if (rows.size() > 0 && columns.size() > 0) Rectangle(product, worker).run(rows, columns);
  });
}

}  // namespace

void pack_block(const Worker& worker, const Tensor& block, bool transposed, float* panels, int64_t panel_size,
                float* spare) {
  const int64_t width = worker.kernels.panel_width;
  const bool is_wide = block.dtype() == DType::Float32;
  const int64_t at_once = is_wide ? block.rows() : width;
  for (int64_t first = 0; first < block.rows(); first += at_once) {
    const Range rows = block_at(first, at_once, block.rows());
    if (!is_wide) worker.load_block(block, rows, {0, block.columns()}, spare);
    worker.kernels.pack_panels(
        is_wide ? block.row<float>(0) : spare, is_wide ? block.stride() : block.columns(), transposed,
        transposed ? block.columns() : rows.size(), transposed ? rows.size() : block.columns(),
        panels + (transposed ? first / width * panel_size : first * width), panel_size);
  }
}

void run_panel_gemm(Team& team, const kernel::Gemm& op) {
  const int64_t depth = op.transpose_a ? op.a.rows() : op.a.columns();
  run_rectangles(team, CutProduct(op, {&depth, 1}, {}, team.kernels()));
}

void run_panel_gemm(Team& team, const kernel::LeafGemm& op) {
  run_rectangles(team, CutProduct(op.product, op.leaf_ends, op.grid, team.kernels()));
}

}  // namespace braid::cpu
