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
#include "megatron_core/backend/cpu/panels.h"
#include "megatron_core/backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

inline constexpr int64_t kTileRows = PanelProduct::kTileRows;

// The ways to add the products of two vectors of words to a vector of sums. Highway has no target with the
// instructions for pairs and for VNNI, so the compiler would refuse their intrinsics here.
struct FloatTerms {
  static constexpr bool kAreIntegers = false;
  HWY_INLINE static Floats add(Floats a, Floats b, Floats sum) { return hn::MulAdd(a, b, sum); }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
inline constexpr int kWidestTile = 4;  // vectors; there are 32 registers

struct PairTerms {
  static constexpr bool kAreIntegers = false;
  HWY_INLINE static Floats add(Floats a, Floats b, Floats sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

struct VnniTerms {
  static constexpr bool kAreIntegers = true;
  HWY_INLINE static Floats add(Floats a, Floats b, Floats sum) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#else
inline constexpr int kWidestTile = 2;  // twelve sums, three operands and a product fit in sixteen registers
#endif

#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
// Left to itself, the compiler reorders the integer additions, and then runs out of registers.
struct IntegerTerms {
  static constexpr bool kAreIntegers = true;
  HWY_INLINE static Floats add(Floats a, Floats b, Floats sum) {
    Floats products;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
        : "+x"(sum.raw), "=&x"(products.raw)
        : "x"(a.raw), "x"(b.raw));
    return sum;
  }
};

struct VnniTerms {
  static constexpr bool kAreIntegers = true;
  HWY_INLINE static Floats add(Floats a, Floats b, Floats sum) {
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
    return sum;
  }
};
#endif

// Six rows of the result, by at most kWidestTile vectors, with their sums in L1.
struct Tile {
  int64_t row, column, rows, columns;
  HWY_ALIGN std::array<float, kTileRows * kWidestTile * kMostLanes> sums;

  float* sums_of(int64_t index) { return &sums[index * kWidestTile * lanes()]; }
};

// Sets the tile's sums to those of one run, or adds those. The tile takes two vectors from each panel. At the
// bottom edge it repeats its last row, and at the right edge it reads the zeros that pad the panel. Each sum
// is one chain of multiply-adds, whatever the tile.
template <class Terms, int Vectors>
HWY_NOINLINE void sum_run(const PanelProduct& product, Tile& tile, Range run, bool adds) {
  const auto offset = [&](int64_t index) { return std::min(index, tile.rows - 1) * product.a.stride; };
  const std::array offsets{int64_t{0}, offset(1), offset(2), offset(3), offset(4), offset(5)};
  const int64_t a_step = product.a_step, panel_size = product.b.size;
  const int64_t b_step = product.b_step != 0 ? product.b_step : panel_width();
  const float* HWY_RESTRICT a = product.a.row<float>(tile.row) + run.begin * a_step;
  const float* HWY_RESTRICT panel =
      product.b.first + tile.column / panel_width() * panel_size + run.begin * b_step;
  const auto load_b = [&](int v) HWY_ATTR {
    return hn::LoadU(FloatTag(), panel + v / 2 * panel_size + v % 2 * lanes());
  };

  Floats sums[kTileRows * Vectors];  // on Arm, a std::array would construct its vectors for another target
#pragma GCC unroll 24
  for (Floats& sum : sums) sum = splat(0);
  for (int64_t steps = run.size() - Terms::kAreIntegers; steps > 0; --steps, a += a_step, panel += b_step) {
    Floats b[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) b[v] = load_b(v);
#pragma GCC unroll 24
    for (int i = 0; i < kTileRows * Vectors; ++i)
      sums[i] = Terms::add(splat(a[offsets[i / Vectors]]), b[i % Vectors], sums[i]);
  }
#pragma GCC unroll 24
  for (int i = 0; i < kTileRows * Vectors; ++i) {
    float* to = tile.sums_of(i / Vectors) + i % Vectors * lanes();
    Floats sum = sums[i];
    if constexpr (Terms::kAreIntegers) {
      sum = hn::Mul(hn::ConvertTo(FloatTag(), hn::BitCast(TagOf<int32_t>(), sum)),
                    splat(a[offsets[i / Vectors]]));
      sum = hn::MulAdd(sum, load_b(i % Vectors), adds ? hn::Load(FloatTag(), to) : splat(0));
    } else if (adds) {
      sum = hn::Add(sum, hn::Load(FloatTag(), to));
    }
    hn::Store(sum, FloatTag(), to);
  }
}

// An absent addend has the type void.
template <class Addend, class Out>
HWY_INLINE void store_tile(const PanelProduct& product, Tile& tile) {
  const Floats scale = splat(product.scale);
  const float* bias = product.bias != nullptr ? product.bias + tile.column : nullptr;
  for (int64_t index = 0; index < tile.rows; ++index) {
    const float* sums = tile.sums_of(index);
    const Addend* addend = nullptr;
    if constexpr (!std::is_void_v<Addend>)
      addend = product.addend.row<Addend>(tile.row + index) + tile.column;
    Out* out = product.out.row<Out>(tile.row + index) + tile.column;
    for_steps(tile.columns, [&](auto step) HWY_ATTR {
      Floats values = hn::MulAdd(step.load(sums), scale, bias != nullptr ? step.load(bias) : splat(0));
      if constexpr (!std::is_void_v<Addend>) values = hn::Add(values, load_floats(step, addend));
      store_floats(step, values, out);
    });
  }
}

HWY_NOINLINE inline void store_tile(const PanelProduct& product, Tile& tile) {
  with_type(product.out.dtype, [&]<class Out>(const Out* /*type*/) HWY_ATTR {
    if (!product.addend) return store_tile<void, Out>(product, tile);
    with_type(product.addend.dtype,
              [&]<class Addend>(const Addend* /*type*/) HWY_ATTR { store_tile<Addend, Out>(product, tile); });
  });
}

// The tile's exact sums stay in L1 from one leaf to the next.
HWY_NOINLINE inline void add_leaf(const PanelProduct& product, Tile& tile, bool accumulate) {
  const int64_t widest = kWidestTile * lanes();
  const Floats in_steps = splat(static_cast<float>(product.scale / product.grid_step));
  for (int64_t index = 0; index < tile.rows; ++index) {
    float* counts = tile.sums_of(index);
    for (int64_t at = 0; at < tile.columns; at += lanes())
      hn::Store(hn::Round(hn::Mul(hn::Load(FloatTag(), counts + at), in_steps)), FloatTag(), counts + at);
  }
  for (int64_t index = 0; index < tile.rows; ++index) {
    double* out = product.out.row<double>(tile.row + index) + tile.column;
    // The usual case has constant arguments, so that the compiler unrolls it.
    if (accumulate && tile.columns == widest) {
      add_steps(tile.sums_of(index), product.grid_step, true, out, widest);
    } else {
      add_steps(tile.sums_of(index), product.grid_step, accumulate, out, tile.columns);
    }
  }
}

HWY_INLINE void prefetch_tile(const Strided& matrix, const Tile& tile) {
  constexpr int64_t kLine = 64;
  const int64_t size = size_of(matrix.dtype);
  const std::byte* row = matrix.from(tile.row, tile.column).first;
  for (int64_t index = 0; index < tile.rows; ++index, row += matrix.stride * size) {
    for (int64_t at = 0; at < tile.columns * size; at += kLine) __builtin_prefetch(row + at);
  }
}

// A tile's rows of `a` stay in L1, while the panels stream past from L2.
template <class Terms>
HWY_NOINLINE void multiply_tiles(const PanelProduct& product) {
  const std::span<const int64_t> ends =
      product.run_ends.empty() ? std::span(&product.k, 1) : product.run_ends;
  const bool has_leaves = product.grid_step != 0;
  Tile tile;
  for (tile.row = 0; tile.row < product.m; tile.row += kTileRows) {
    tile.rows = std::min(kTileRows, product.m - tile.row);
    for (tile.column = 0; tile.column < product.n; tile.column += tile.columns) {
      tile.columns = std::min(kWidestTile * lanes(), product.n - tile.column);
      prefetch_tile(product.addend ? product.addend : product.out, tile);
      int64_t begin = 0;
      for (const int64_t end : ends) {
        const auto sum = tile.columns > panel_width() ? sum_run<Terms, kWidestTile> : sum_run<Terms, 2>;
        sum(product, tile, {begin, end}, begin > 0 && !has_leaves);
        if (has_leaves) add_leaf(product, tile, product.addend || begin > 0);
        begin = end;
      }
      if (!has_leaves) store_tile(product, tile);
    }
  }
}

template <class ForPairs = FloatTerms, class ForIntegers = FloatTerms>
void multiply_panels(const PanelProduct& product) {
  switch (product.terms) {
    case Terms::Floats: return multiply_tiles<FloatTerms>(product);
    case Terms::Pairs: return multiply_tiles<ForPairs>(product);
    case Terms::Integers: return multiply_tiles<ForIntegers>(product);
  }
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
