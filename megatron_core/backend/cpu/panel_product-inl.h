// The innermost loops of braid's own GEMM, for vector_kernels.cpp. Highway includes this file once for each
// instruction set, so its guard toggles.
#if defined(BRAID_PANEL_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_PANEL_PRODUCT_INL_H
#undef BRAID_PANEL_PRODUCT_INL_H
#else
#define BRAID_PANEL_PRODUCT_INL_H
#endif

#include <algorithm>

#include "megatron_core/backend/cpu/vector_kernels.h"
#include "megatron_core/backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

inline constexpr int64_t kTileRows = PanelProduct::kTileRows;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(FloatTag())); }
HWY_INLINE int64_t panel_width() { return 2 * lanes(); }

HWY_INLINE void add_row(float factor, Floats left, Floats right, Floats& left_sum, Floats& right_sum) {
  left_sum = hn::MulAdd(splat(factor), left, left_sum);
  right_sum = hn::MulAdd(splat(factor), right, right_sum);
}

// A tile is six rows by two vectors: twelve sums and three operands, which fit in sixteen registers. A tile
// at the bottom edge repeats its last row, and a tile at the right edge reads the zeros that pad the panel.
HWY_INLINE void multiply_tile(const PanelProduct& product, int64_t row, int64_t column,
                              const float* HWY_RESTRICT panel) {
  const int64_t rows = std::min(kTileRows, product.m - row);
  const int64_t columns = std::min(panel_width(), product.n - column);
  const auto offset = [&](int64_t index) { return std::min(index, rows - 1) * product.a_row; };
  const std::array offsets{offset(1), offset(2), offset(3), offset(4), offset(5)};
  const float* HWY_RESTRICT a = product.a + row * product.a_row;
  float* out = product.out + row * product.out_row + column;
  for (int64_t index = 0; index < rows; ++index)
    __builtin_prefetch(out + index * product.out_row + columns - 1);

  Floats l0 = splat(0), l1 = l0, l2 = l0, l3 = l0, l4 = l0, l5 = l0;
  Floats r0 = l0, r1 = l0, r2 = l0, r3 = l0, r4 = l0, r5 = l0;
  const int64_t a_step = product.a_step;
#pragma GCC unroll 4
  for (int64_t steps = product.k; steps > 0; --steps, a += a_step, panel += panel_width()) {
    const Floats left = hn::LoadU(FloatTag(), panel);
    const Floats right = hn::LoadU(FloatTag(), panel + lanes());
    add_row(a[0], left, right, l0, r0);
    add_row(a[offsets[0]], left, right, l1, r1);
    add_row(a[offsets[1]], left, right, l2, r2);
    add_row(a[offsets[2]], left, right, l3, r3);
    add_row(a[offsets[3]], left, right, l4, r4);
    add_row(a[offsets[4]], left, right, l5, r5);
  }

  const Floats scale = splat(product.scale);
  const bool accumulate = product.accumulate;
  const int64_t out_row = product.out_row;
  const Floats left_bias = product.bias != nullptr ? hn::LoadU(FloatTag(), product.bias + column) : splat(0);
  const Floats right_bias =
      product.bias != nullptr ? hn::LoadU(FloatTag(), product.bias + column + lanes()) : splat(0);
  const auto finish = [&](float* to, Floats left, Floats right) HWY_ATTR {
    left = hn::MulAdd(left, scale, left_bias);
    right = hn::MulAdd(right, scale, right_bias);
    if (accumulate) {
      left = hn::Add(left, hn::LoadU(FloatTag(), to));
      right = hn::Add(right, hn::LoadU(FloatTag(), to + lanes()));
    }
    hn::StoreU(left, FloatTag(), to);
    hn::StoreU(right, FloatTag(), to + lanes());
  };
  // An edge tile goes through a full-size buffer, so that it runs the same arithmetic as any other tile.
  std::array<float, kTileRows * 2 * kMostLanes> edge;
  const bool is_edge = rows < kTileRows || columns < panel_width();
  if (is_edge && accumulate) {
    edge.fill(0);
    for (int64_t index = 0; index < rows; ++index)
      std::copy_n(out + index * out_row, columns, &edge[index * panel_width()]);
  }
  float* to = is_edge ? edge.data() : out;
  const int64_t to_row = is_edge ? panel_width() : out_row;
  finish(to, l0, r0);
  finish(to + to_row, l1, r1);
  finish(to + 2 * to_row, l2, r2);
  finish(to + 3 * to_row, l3, r3);
  finish(to + 4 * to_row, l4, r4);
  finish(to + 5 * to_row, l5, r5);
  for (int64_t index = 0; is_edge && index < rows; ++index)
    std::copy_n(&edge[index * panel_width()], columns, out + index * out_row);
}

// A tile's rows of `a` stay in L1, while the panels stream past from L2.
inline void multiply_panels(const PanelProduct& product) {
  for (int64_t row = 0; row < product.m; row += kTileRows) {
    const float* panel = product.b;
    for (int64_t column = 0; column < product.n; column += panel_width(), panel += product.panel_size)
      multiply_tile(product, row, column, panel);
  }
}

// Four rows of four floats become four columns.
HWY_INLINE void transpose_square(const float* in, int64_t in_row, float* out, int64_t out_row) {
  using Four = float __attribute__((vector_size(16), aligned(4), may_alias));
  const auto row = [&](int64_t index)
                       HWY_ATTR { return *reinterpret_cast<const Four*>(in + index * in_row); };
  const auto put = [&](int64_t index, Four values)
                       HWY_ATTR { *reinterpret_cast<Four*>(out + index * out_row) = values; };
  const Four first_low = __builtin_shufflevector(row(0), row(1), 0, 4, 1, 5);
  const Four first_high = __builtin_shufflevector(row(0), row(1), 2, 6, 3, 7);
  const Four second_low = __builtin_shufflevector(row(2), row(3), 0, 4, 1, 5);
  const Four second_high = __builtin_shufflevector(row(2), row(3), 2, 6, 3, 7);
  put(0, __builtin_shufflevector(first_low, second_low, 0, 1, 4, 5));
  put(1, __builtin_shufflevector(first_low, second_low, 2, 3, 6, 7));
  put(2, __builtin_shufflevector(first_high, second_high, 0, 1, 4, 5));
  put(3, __builtin_shufflevector(first_high, second_high, 2, 3, 6, 7));
}

inline void pack_panels(const float* in, int64_t stride, bool transposed, int64_t k, int64_t n, float* panels,
                        int64_t panel_size) {
  const int64_t width = panel_width();
  const int64_t whole_columns = n / width * width;
  int64_t whole_rows = k;
  if (!transposed) {
    for (int64_t row = 0; row < k; ++row) {
      float* to = panels + row * width;
      for (int64_t column = 0; column < whole_columns; column += width, to += panel_size) {
        hn::StoreU(hn::LoadU(FloatTag(), in + row * stride + column), FloatTag(), to);
        hn::StoreU(hn::LoadU(FloatTag(), in + row * stride + column + lanes()), FloatTag(), to + lanes());
      }
    }
  } else {
    whole_rows = width % 4 == 0 ? k / 4 * 4 : 0;
    for (int64_t column = 0; column < whole_columns; column += 4) {
      float* to = panels + column / width * panel_size + column % width;
      for (int64_t row = 0; row < whole_rows; row += 4)
        transpose_square(in + column * stride + row, stride, to + row * width, width);
    }
  }
  for (int64_t column = whole_rows < k ? 0 : whole_columns; column < round_up(n, width); ++column) {
    float* to = panels + column / width * panel_size + column % width;
    for (int64_t row = column < whole_columns ? whole_rows : 0; row < k; ++row)
      to[row * width] = column >= n ? 0 : in[transposed ? column * stride + row : row * stride + column];
  }
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
