#include "distopt/buckets.h"

#include <algorithm>
#include <tuple>

namespace braid {
namespace {

constexpr int64_t kAlignment = 32;  // elements: a cache line in 16 bits

auto kind_of(const Parameter& parameter, bool separates_linear_maps) {
  const ParameterSpec& spec = parameter.spec();
  return std::tuple(spec.tie_group, placement_of(spec), spec.decayed, spec.trainable, spec.sparse,
                    spec.read_in_backward, spec.sign_step, parameter.dtype(),
                    separates_linear_maps && spec.is_linear_map);
}

}  // namespace

std::vector<BucketLayout> make_buckets(const Parameters& parameters, const RankGroups& groups,
                                       int64_t elements, bool separates_linear_maps) {
  std::vector<BucketLayout> buckets;
  for (Parameter* parameter : parameters) {
    const auto open = std::ranges::find_if(buckets, [&](const BucketLayout& bucket) {
      return bucket.size < elements && kind_of(*bucket.parameters.front(), separates_linear_maps) ==
                                           kind_of(*parameter, separates_linear_maps);
    });
    BucketLayout& bucket = open != buckets.end() ? *open : buckets.emplace_back();
    bucket.parameters.push_back(parameter);
    bucket.places.push_back({bucket.size, bucket.size + parameter->stored_size()});
    bucket.size += round_up(parameter->stored_size(), kAlignment);
  }
  for (BucketLayout& bucket : buckets) {
    bucket.shard_group = &groups.along(placement_of(bucket.traits()).sharded_over);
    bucket.size = round_up(bucket.size, bucket.shard_group->size() * kAlignment);
  }
  return buckets;
}

}  // namespace braid
