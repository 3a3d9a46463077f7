#include "megatron_core/data/run_data.h"

#include "megatron_core/data/blend.h"

namespace braid {

RunData::RunData(std::vector<DataSource> from, DatasetPointer held_out)
    : sources(std::move(from)), validation(std::move(held_out)) {
  double total_weight = 0;
  for (const DataSource& source : sources) total_weight += source.weight;
  std::vector<DatasetPointer> training_sets;
  std::vector<double> weights;
  for (DataSource& source : sources) {
    source.weight /= total_weight;
    weights.push_back(source.weight);
    training_sets.push_back(source.training);
  }
  training = sources.size() == 1 ? training_sets.front() : std::make_shared<Blend>(training_sets, weights);
}

}  // namespace braid
