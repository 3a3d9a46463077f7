// The innermost loops of braid's own GEMM, for vector_kernels.cpp. Highway includes this file once for each
// instruction set, so its guard toggles.
#if defined(BRAID_PANEL_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_PANEL_PRODUCT_INL_H
#undef BRAID_PANEL_PRODUCT_INL_H
#else
#define BRAID_PANEL_PRODUCT_INL_H
#endif

#include <algorithm>

#include "megatron_core/backend/cpu/exact_sums-inl.h"
#include "megatron_core/backend/cpu/vector_kernels.h"
#include "megatron_core/backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

inline constexpr int64_t kTileRows = PanelProduct::kTileRows;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(FloatTag())); }
HWY_INLINE int64_t panel_width() { return 2 * lanes(); }

// The two ways to multiply: an operand's word is one float, or a pair of bf16 values along the depth.
struct FloatTerms {
  HWY_INLINE static Floats add(Floats a, Floats b, Floats sum) { return hn::MulAdd(a, b, sum); }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
inline constexpr bool kHasPairTerms = true;
inline constexpr int kWidestTile = 4;  // vectors; there are 32 registers

// Highway has no target with this instruction, so the compiler would refuse its intrinsic here.
struct PairTerms {
  HWY_INLINE static Floats add(Floats a, Floats b, Floats sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#else
inline constexpr bool kHasPairTerms = false;
inline constexpr int kWidestTile = 2;  // twelve sums and three operands fit in sixteen registers
struct PairTerms : FloatTerms {};
#endif

// A tile is six rows by `Vectors` vectors, two from each panel. A tile at the bottom edge repeats its last
// row, and a tile at the right edge reads the zeros that pad the panel. Each sum is one chain of
// multiply-adds over `depth`, whatever the tile. Calls finish(row, column, sums) with each vector of sums.
template <class Terms, int Vectors, class Finish>
HWY_INLINE void sum_tile(const PanelProduct& product, int64_t row, const float* HWY_RESTRICT panel,
                         Range depth, Finish finish) {
  const int64_t rows = std::min(kTileRows, product.m - row);
  const auto offset = [&](int64_t index) { return std::min(index, rows - 1) * product.a_row; };
  const std::array offsets{int64_t{0}, offset(1), offset(2), offset(3), offset(4), offset(5)};
  const int64_t a_step = product.a_step, panel_size = product.panel_size;
  const float* HWY_RESTRICT a = product.a + row * product.a_row + depth.begin * a_step;
  const int64_t b_step = product.b_step != 0 ? product.b_step : panel_width();
  panel += depth.begin * b_step;

  std::array<Floats, kTileRows * Vectors> sums;
#pragma GCC unroll 24
  for (Floats& sum : sums) sum = splat(0);
#pragma GCC unroll 2
  for (int64_t steps = depth.size(); steps > 0; --steps, a += a_step, panel += b_step) {
    std::array<Floats, Vectors> b;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v)
      b[v] = hn::LoadU(FloatTag(), panel + v / 2 * panel_size + v % 2 * lanes());
#pragma GCC unroll 24
    for (int i = 0; i < kTileRows * Vectors; ++i)
      sums[i] = Terms::add(splat(a[offsets[i / Vectors]]), b[i % Vectors], sums[i]);
  }
#pragma GCC unroll 24
  for (int i = 0; i < kTileRows * Vectors; ++i) finish(i / Vectors, i % Vectors * lanes(), sums[i]);
}

template <class Terms, int Vectors>
HWY_INLINE void multiply_tile(const PanelProduct& product, int64_t row, int64_t column, const float* panel) {
  const int64_t width = Vectors * lanes();
  const int64_t rows = std::min(kTileRows, product.m - row);
  const int64_t columns = std::min(width, product.n - column);
  const int64_t out_row = product.out_row;
  const bool accumulate = product.accumulate;
  const float scale = product.scale;
  const float* bias = product.bias;
  float* out = product.out + row * out_row + column;
  for (int64_t index = 0; index < rows; ++index) __builtin_prefetch(out + index * out_row + columns - 1);

  // An edge tile goes through a full-size buffer, so that it runs the same arithmetic as any other tile.
  std::array<float, kTileRows * Vectors * kMostLanes> edge;
  const bool is_edge = rows < kTileRows || columns < width;
  if (is_edge && accumulate) {
    edge.fill(0);
    for (int64_t index = 0; index < rows; ++index)
      std::copy_n(out + index * out_row, columns, &edge[index * width]);
  }
  float* to = is_edge ? edge.data() : out;
  const int64_t to_row = is_edge ? width : out_row;
  sum_tile<Terms, Vectors>(
      product, row, panel, {0, product.k}, [&](int64_t index, int64_t at, Floats sums) HWY_ATTR {
        sums = hn::MulAdd(sums, splat(scale),
                          bias != nullptr ? hn::LoadU(FloatTag(), bias + column + at) : splat(0));
        if (accumulate) sums = hn::Add(sums, hn::LoadU(FloatTag(), to + index * to_row + at));
        hn::StoreU(sums, FloatTag(), to + index * to_row + at);
      });
  for (int64_t index = 0; is_edge && index < rows; ++index)
    std::copy_n(&edge[index * width], columns, out + index * out_row);
}

// The tile's exact sums stay in L1 from one leaf to the next.
template <class Terms, int Vectors>
HWY_INLINE void multiply_tile(const PanelProduct& product, int64_t row, int64_t column, const float* panel,
                              const PanelLeaves& leaves) {
  constexpr int64_t kDoublesInLine = 8;
  const int64_t width = Vectors * lanes();
  const int64_t rows = std::min(kTileRows, product.m - row);
  const int64_t columns = std::min(width, product.n - column);
  const int64_t out_row = product.out_row;
  const double step = leaves.step;
  const auto in_steps = static_cast<float>(product.scale / step);
  double* out = leaves.sums + row * out_row + column;
  for (int64_t index = 0; index < rows; ++index) {
    for (int64_t at = 0; at < columns; at += kDoublesInLine) __builtin_prefetch(out + index * out_row + at);
  }

  HWY_ALIGN std::array<float, kTileRows * Vectors * kMostLanes> counts;
  const auto count = [&](int64_t index, int64_t at, Floats sums) HWY_ATTR {
    hn::StoreU(hn::Round(hn::Mul(sums, splat(in_steps))), FloatTag(), &counts[index * width + at]);
  };
  int64_t begin = 0;
  for (const int64_t end : leaves.ends) {
    sum_tile<Terms, Vectors>(product, row, panel, {begin, end}, count);
    const bool accumulate = product.accumulate || begin > 0;
    for (int64_t index = 0; index < rows; ++index) {
      const float* from = &counts[index * width];
      // The usual case has constant arguments, so that the compiler unrolls it.
      if (accumulate && columns == width) {
        add_steps(from, step, true, out + index * out_row, width);
      } else {
        add_steps(from, step, accumulate, out + index * out_row, columns);
      }
    }
    begin = end;
  }
}

// A tile's rows of `a` stay in L1, while the panels stream past from L2.
template <class Terms, class... Leaves>
HWY_NOINLINE void multiply_tiles(const PanelProduct& product, const Leaves&... leaves) {
  for (int64_t row = 0; row < product.m; row += kTileRows) {
    const auto panel_at = [&](int64_t column) {
      return product.b + column / panel_width() * product.panel_size;
    };
    int64_t column = 0;
    for (; column + (kWidestTile - 2) * lanes() < product.n; column += kWidestTile * lanes())
      multiply_tile<Terms, kWidestTile>(product, row, column, panel_at(column), leaves...);
    if (kWidestTile > 2 && column < product.n)
      multiply_tile<Terms, 2>(product, row, column, panel_at(column), leaves...);
  }
}

inline void multiply_panels(const PanelProduct& product) {
  product.has_pairs ? multiply_tiles<PairTerms>(product) : multiply_tiles<FloatTerms>(product);
}
inline void multiply_leaves(const PanelProduct& product, const PanelLeaves& leaves) {
  product.has_pairs ? multiply_tiles<PairTerms>(product, leaves)
                    : multiply_tiles<FloatTerms>(product, leaves);
}

inline void pair_up(const uint16_t* first, const uint16_t* second, float* words, int64_t n) {
  for_steps(n, [&](auto step) HWY_ATTR {
    const auto half = [&](const uint16_t* run)
                          HWY_ATTR { return hn::PromoteTo(TagOf<uint32_t>(), step.load(run)); };
    step.store(
        float_of(second == nullptr ? half(first) : hn::Or(half(first), hn::ShiftLeft<16>(half(second)))),
        words);
  });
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
