#include "megatron_core/backend/cpu/panel_gemm.h"

#include <algorithm>
#include <cstring>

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

// One thread's rectangle of the result.
class Rectangle {
 public:
  Rectangle(const kernel::Gemm& op, const Worker& worker)
      : op_(op), worker_(worker), width_(worker.kernels.panel_width) {}

  void run(Range rows, Range columns) {
    const bool is_wide = op_.out.dtype() == DType::Float32;
    strides_a_ = op_.a.dtype() == DType::Float32 && op_.transpose_a && columns.size() <= kWidestPanel;
    const int64_t depth = strides_a_ ? kStridedDepth : kDepth;
    for_parts(rows, kRows, kTileRows, [&](Range m) {
      for_parts(columns, is_wide ? columns.size() : kColumns, width_, [&](Range n) {
        float* sums =
            is_wide ? op_.out.row<float>(m.begin) + n.begin : worker_.scratch(3, m.size() * n.size());
        if (!is_wide && op_.accumulate) worker_.load_block(op_.out, m, n, sums);
        for_parts({0, op_.transpose_a ? op_.a.rows() : op_.a.columns()}, depth, 4,
                  [&](Range k) { add_product(m, n, k, sums, is_wide ? op_.out.stride() : n.size()); });
        if (!is_wide) worker_.store_block(sums, op_.out, m, n);
      });
    });
  }

 private:
  void add_product(Range m, Range n, Range k, float* sums, int64_t sums_row) {
    // Each panel has a spare row, which keeps the panels off each other's cache sets.
    PanelProduct product{.panel_size = (k.size() + 1) * width_,
                         .out_row = sums_row,
                         .k = k.size(),
                         .scale = op_.scale,
                         .accumulate = op_.accumulate || k.begin > 0};
    const int64_t tile_size = lay_out_a(m, k, product);
    const float* a = product.a;
    for_parts(n, std::max(kWidestPanel, kPanelFloats / k.size()), width_, [&](Range block) {
      const int64_t padded = round_up(block.size(), width_);
      float* panels = worker_.scratch(1, padded * (k.size() + 2));
      const Tensor b = block_of(op_.b, op_.transpose_b, k, block);
      pack_block(worker_, b, op_.transpose_b, panels, product.panel_size,
                 worker_.scratch(2, kWidestPanel * b.columns()));
      if (op_.bias && k.begin == 0) {
        float* bias = panels + padded * (k.size() + 1);
        std::fill_n(bias, padded, 0.F);
        worker_.kernels.widen(op_.bias.dtype(), op_.bias.address(0, block.begin), bias, block.size());
        product.bias = bias;
      }
      product.b = panels;
      product.n = block.size();
      for (int64_t row = 0; row < m.size(); row += kTileRows) {
        product.a = a + row / kTileRows * tile_size;
        product.out = sums + row * sums_row + (block.begin - n.begin);
        product.m = std::min(kTileRows, m.size() - row);
        worker_.kernels.multiply_panels(product);
      }
    });
  }

  // Points `product` at a block of `a`, and returns the floats from one tile of rows to the next.
  // fp32 rows need no copy.
  int64_t lay_out_a(Range m, Range k, PanelProduct& product) const {
    const Tensor a = block_of(op_.a, op_.transpose_a, m, k);
    const bool is_wide = a.dtype() == DType::Float32;
    if (op_.transpose_a && !strides_a_) return pack_columns(a, product);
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

  const kernel::Gemm& op_;
  const Worker& worker_;
  int64_t width_;
  bool strides_a_ = false;  // `a` is transposed, and read in place: it is used too little to repay a copy
};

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
  const int64_t m = op.out.rows();
  const int64_t n = op.out.columns();
  const int64_t down = row_parts(m, n, team.threads());
  const int64_t across = team.threads() / down;
  const Loop rectangles{.count = team.threads(), .cost = op.a.size() * n / 32 / team.threads()};
  team.for_each(rectangles, [&](const Worker& worker, int64_t index) {
    const Range rows = units_part(m, kTileRows, down, index / across);
    const Range columns = units_part(n, worker.kernels.panel_width, across, index % across);
    if (rows.size() > 0 && columns.size() > 0) Rectangle(op, worker).run(rows, columns);
  });
}

}  // namespace braid::cpu
