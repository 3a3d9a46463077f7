// A dataset of tokenized fine-tuning examples: one example in each sample, or several after packing.
#pragma once

#include <optional>

#include "megatron_core/data/dataset.h"
#include "megatron_core/tensor/random.h"

namespace braid {

class ExampleDataset final : public Dataset {
 public:
  // With `shuffle`, each epoch has an order of its own.
  explicit ExampleDataset(std::optional<RandomKey> shuffle) : shuffle_(shuffle) {}

  // Adds an example as a sample of its own, or as one more segment of the last sample. Give `labels`
  // unshifted.
  void add(std::span<const int32_t> ids, std::span<const int32_t> labels, bool starts_sample = true);
  // Regroups the examples into samples of at most `length` tokens, best fit and longest first. Each example
  // keeps its own attention and positions.
  void pack(int64_t length);

  int64_t size() const override { return std::ssize(samples_); }
  Sample sample(int64_t index) const override;

 private:
  std::optional<RandomKey> shuffle_;
  std::vector<int32_t> inputs_, targets_;
  std::vector<std::vector<Range>> samples_;  // each sample's examples, as ranges in inputs_ and targets_
};

}  // namespace braid
