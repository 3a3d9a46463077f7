#include "parallel/pipeline/partition.h"

namespace braid {

std::vector<Range> partition_layers(int64_t layers, int stages, double output_cost) {
  std::vector<int64_t> counts(stages);
  const auto cost = [&](int stage) {
    return static_cast<double>(counts[stage]) + (stage == stages - 1 ? output_cost : 0);
  };
  for (int64_t layer = 0; layer < layers; ++layer) {
    // A tie goes to the later stage, which holds fewer micro-batches at a time.
    int cheapest = 0;
    for (int stage = 1; stage < stages; ++stage) {
      if (cost(stage) <= cost(cheapest)) cheapest = stage;
    }
    ++counts[cheapest];
  }
  std::vector<Range> ranges;
  int64_t first = 0;
  for (const int64_t count : counts) {
    ranges.push_back({first, first + count});
    first += count;
  }
  return ranges;
}

}  // namespace braid
