#include "megatron_core/data/finetuning/example_dataset.h"

#include <algorithm>
#include <map>

namespace braid {

void ExampleDataset::add(std::span<const int32_t> ids, std::span<const int32_t> labels, bool starts_sample) {
  const int64_t begin = std::ssize(inputs_);
  inputs_.insert(inputs_.end(), ids.begin(), ids.end() - 1);
  targets_.insert(targets_.end(), labels.begin() + 1, labels.end());
  if (starts_sample) samples_.emplace_back();
  samples_.back().push_back({begin, std::ssize(inputs_)});
}

void ExampleDataset::pack(int64_t length) {
  std::vector<Range> examples;
  for (const std::vector<Range>& sample : samples_)
    examples.insert(examples.end(), sample.begin(), sample.end());
  std::ranges::stable_sort(examples, std::greater<>(), &Range::size);
  samples_.clear();
  std::multimap<int64_t, size_t> by_room;
  for (const Range example : examples) {
    auto tightest = by_room.lower_bound(example.size());
    if (tightest == by_room.end()) {
      tightest = by_room.emplace(length, samples_.size());
      samples_.emplace_back();
    }
    samples_[tightest->second].push_back(example);
    by_room.emplace(tightest->first - example.size(), tightest->second);
    by_room.erase(tightest);
  }
}

Sample ExampleDataset::sample(int64_t index) const {
  const int64_t place = index % size();
  Sample sample{.segment_starts = {}};
  for (const Range example :
       samples_[shuffle_ ? permuted_index(shuffle_->derive(index / size()), place, size()) : place]) {
    sample.segment_starts.push_back(static_cast<int32_t>(sample.ids.size()));
    sample.ids.insert(sample.ids.end(), inputs_.begin() + example.begin, inputs_.begin() + example.end);
    sample.labels.insert(sample.labels.end(), targets_.begin() + example.begin,
                         targets_.begin() + example.end);
    for (int32_t position = 0; position < example.size(); ++position) sample.positions.push_back(position);
  }
  return sample;
}

}  // namespace braid
