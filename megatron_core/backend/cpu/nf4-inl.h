// The expansion of NF4 codes, for vector_kernels.cpp. Highway includes this file once for each instruction
// set, so its guard toggles.
#if defined(BRAID_NF4_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_NF4_INL_H
#undef BRAID_NF4_INL_H
#else
#define BRAID_NF4_INL_H
#endif

#include <cmath>

#include "megatron_core/backend/cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

inline constexpr bool kLooksUpVectors = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

// Expands a run of one block's codes, which begins at a word, as far as whole vectors go. Returns how many
// values that was. The 16 values are scaled and rounded first, so each code costs only a look-up.
template <class T>
HWY_INLINE int64_t expand_vectors([[maybe_unused]] const uint32_t* codes,
                                  [[maybe_unused]] const float* values, [[maybe_unused]] float scale,
                                  [[maybe_unused]] int64_t count, [[maybe_unused]] T* out) {
  int64_t at = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  constexpr int kTables = 16 / hn::MaxLanes(FloatTag());
  Floats tables[kTables];
  for (int i = 0; i < kTables; ++i) {
    tables[i] = hn::Mul(WholeStep{i * lanes()}.load(values), splat(scale));
    if constexpr (std::is_same_v<T, BFloat16>) tables[i] = float_of(to_bf16(tables[i]));
    if constexpr (std::is_same_v<T, Float16>) tables[i] = float_of(to_fp16(tables[i]));
  }
  // The instruction reads only the low bits of an index.
  const auto look_up = [&](Words code) HWY_ATTR {
    decltype(hn::IndicesFromVec(FloatTag(), code)) indices{code.raw};
    const Words low = bits_of(hn::TableLookupLanes(tables[0], indices));
    if constexpr (kTables == 1) return low;
    return choose(hn::TestBit(code, word(8)), bits_of(hn::TableLookupLanes(tables[kTables - 1], indices)),
                  low);
  };
  const auto* bytes = reinterpret_cast<const uint8_t*>(codes);
  for (; at + 2 * lanes() <= count; at += 2 * lanes()) {
    const Words both = hn::PromoteTo(TagOf<uint32_t>(), WholeStep{at / 2}.load(bytes));
    const Words even = look_up(both), odd = look_up(hn::ShiftRight<4>(both));
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreInterleaved2(float_of(even), float_of(odd), FloatTag(), out + at);
    } else {
      hn::StoreU(hn::Or(even, hn::ShiftLeft<16>(odd)), TagOf<uint32_t>(),
                 reinterpret_cast<uint32_t*>(out + at));
    }
  }
#endif
  return at;
}

// For the usual part, whose rows are whole blocks.
template <class T>
HWY_INLINE bool expand_whole_blocks(const Nf4Part& part, const uint32_t* words, int64_t row, Range columns,
                                    T* out) {
  constexpr int64_t kBlock = Nf4Part::kBlock;
  if (!kLooksUpVectors || (part.first | part.stride | columns.begin | columns.end) % kBlock != 0)
    return false;
  const uint32_t* codes = words + part.codes_at(row) + columns.begin / Nf4Part::kCodesInWord;
  const int64_t first = part.block_of(row, columns.begin), index = part.scale_index(row, first);
  const auto* floats = reinterpret_cast<const float*>(words);
  const auto* bytes = reinterpret_cast<const uint8_t*>(words + part.scales_at()) + index;
  const float* groups = floats + Nf4Part::kGroupsAt - part.first_group();
  for (uint64_t i = 0, count = columns.size() / kBlock; i < count;
       ++i, out += kBlock, codes += kBlock / Nf4Part::kCodesInWord) {
    const float scale = part.is_nested ? std::fma(floats[Nf4Part::kScaleValuesAt + bytes[i]],
                                                  groups[(first + i) / Nf4Part::kGroup], 0.F) +
                                             floats[Nf4Part::kOffsetAt]
                                       : floats[part.scales_at() + index + i];
    __builtin_prefetch(codes + 2048, 0, 2);
    expand_vectors(codes, floats, scale, kBlock, out);
  }
  return true;
}

template <class T>
HWY_INLINE void expand_row(const Nf4Part& part, const uint32_t* words, int64_t row, Range columns, T* out) {
  if (expand_whole_blocks(part, words, row, columns, out)) return;
  const auto* values = reinterpret_cast<const float*>(words);
  const uint32_t* codes = words + part.codes_at(row);
  int64_t block = part.block_of(row, columns.begin);
  int64_t end = columns.begin + Nf4Part::kBlock - part.place_of(row, columns.begin) % Nf4Part::kBlock;
  for (int64_t column = columns.begin; column < columns.end; ++block, end += Nf4Part::kBlock) {
    const auto [value, factor, offset] = part.scale_of(words, row, block);
    const float scale = std::fma(value, factor, 0.F) + offset;
    const int64_t stop = std::min(end, columns.end);
    while (column < stop) {
      const int64_t place = column % Nf4Part::kCodesInWord;
      const uint32_t* word_of_column = codes + column / Nf4Part::kCodesInWord;
      T* to = out + (column - columns.begin);
      int64_t done = place == 0 ? expand_vectors(word_of_column, values, scale, stop - column, to) : 0;
      if (done == 0) {
        done = std::min({Nf4Part::kCodesInWord - place, stop - column, lanes()});
        std::array<float, kMostLanes> some{};
        for (int64_t i = 0; i < done; ++i) some[i] = values[*word_of_column >> (place + i) * 4 & 15] * scale;
        store_floats(PartialStep{0, static_cast<size_t>(done)}, WholeStep{0}.load(some.data()), to);
      }
      column += done;
    }
  }
}

inline void expand_rows(const kernel::EncodedRows& in, Range rows, Range columns, Strided out) {
  const Nf4Part part = in.part;
  with_type(out.dtype, [&]<class T>(const T* /*type*/) HWY_ATTR {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      expand_row(part, in.words.row<uint32_t>(0), in.first_row + row, columns, out.row<T>(row - rows.begin));
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
