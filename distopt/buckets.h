// Parameters, packed into flat buckets that are gathered, reduced and updated as a whole.
#pragma once

#include "parallel/rank_context.h"

namespace braid {

// The parameters of a bucket agree in every trait that the reduction, the gradient norm and the update depend
// on. So tied parameters, and parameters with a partial gradient, have buckets of their own, which are cut
// identically on all ranks that sum them.
struct BucketLayout {
  Parameters parameters;
  std::vector<Range> places;            // each parameter's elements; the gaps stay zero
  Communicator* shard_group = nullptr;  // the ranks that divide the bucket
  int64_t size = 0;                     // a multiple of the number of shards

  const ParameterSpec& traits() const { return parameters.front()->spec(); }
  DType dtype() const { return parameters.front()->dtype(); }
};

// Returns the buckets in the order of their first parameters. A bucket is closed once it holds
// `elements` or more. With `separates_linear_maps`, the weights of linear layers have buckets of their own.
std::vector<BucketLayout> make_buckets(const Parameters& parameters, const RankGroups& groups,
                                       int64_t elements, bool separates_linear_maps = false);

}  // namespace braid
