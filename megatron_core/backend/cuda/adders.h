// The two ways in which a kernel adds packs up: in fp32, or exactly, on a grid.
#pragma once

#include "megatron_core/backend/cuda/device_code.h"

namespace braid::cuda {

struct FloatAdder {
  using Sum = Pack;
  static constexpr DType kType = DType::Float32;

  BRAID_DEVICE static Sum load(const View& sums, Place place) { return sums.load(place); }
  BRAID_DEVICE static void store(const View& sums, Place place, const Sum& sum) { sums.store(place, sum); }
  BRAID_DEVICE static Sum add(const Sum& sum, const Pack& term) { return each(Plus(), sum, term); }
  BRAID_DEVICE static Sum add(const Sum& sum, const View& terms, Place place) {
    return add(sum, terms.load(place));
  }
};

struct GridAdder {
  using Sum = Sums;
  static constexpr DType kType = DType::Float64;

  double rounder = 0;  // kernel::Grid's

  BRAID_DEVICE static Sum load(const View& sums, Place place) { return sums.load_sums(place); }
  BRAID_DEVICE static void store(const View& sums, Place place, const Sum& sum) {
    sums.store_sums(place, sum);
  }
  BRAID_DEVICE static Sum add(const Sum& sum, const Sums& other) {
    return each_sum([](double a, double b) { return a + b; }, sum, other);
  }
  BRAID_DEVICE Sum add(const Sum& sum, const Pack& leaves) const {
    return add(sum, each_sum([&](float leaf) { return (leaf + rounder) - rounder; }, leaves));
  }
  BRAID_DEVICE Sum add(const Sum& sum, const View& terms, Place place) const {
    return terms.holds_sums() ? add(sum, terms.load_sums(place)) : add(sum, terms.load(place));
  }
};

}  // namespace braid::cuda
