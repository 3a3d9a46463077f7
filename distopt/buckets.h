// Trainable parameters, packed into flat buckets that are reduced and updated as a whole.
#pragma once

#include <algorithm>

#include "megatron_core/module/parameter.h"

namespace braid {

inline constexpr int64_t kBucketElements = int64_t{1} << 24;

// A bucket's parameters agree in all that reduction, the norm and the update ask about. So tied parameters
// and tensor-partial ones have buckets of their own, which are cut identically across their group.
struct BucketLayout {
  Parameters parameters;
  std::vector<Range> places;  // each parameter's elements; the gaps stay zero
  int64_t size = 0;           // a multiple of the number of shards

  const ParameterSpec& traits() const { return parameters.front()->spec(); }
  DType dtype() const { return parameters.front()->dtype(); }
};

// Its size is not above zero if they have nothing in common.
inline Range overlap(Range a, Range b) { return {std::max(a.begin, b.begin), std::min(a.end, b.end)}; }

// A bucket is closed once it holds `elements` or more.
std::vector<BucketLayout> make_buckets(const Parameters& parameters, int shards,
                                       int64_t elements = kBucketElements);

}  // namespace braid
