// Two ways to combine several datasets into one: a weighted blend for training, and a mix for validation.
#pragma once

#include <mutex>

#include "megatron_core/data/dataset.h"

namespace braid {

// For training: each next sample comes from the source that is furthest behind its weight.
class Blend final : public Dataset {
 public:
  // The weights add up to 1.
  Blend(std::vector<DatasetPointer> sources, std::vector<double> weights);

  int64_t size() const override;
  Sample sample(int64_t index) const override;
  TokenCounts count(int64_t index) const override;

 private:
  struct Draw {
    const Dataset* source = nullptr;
    int64_t index = 0;
  };

  Draw locate(int64_t index) const;
  void draw_block(int64_t block) const;

  std::vector<DatasetPointer> sources_;
  std::vector<double> weights_;
  // Each draw depends on all earlier draws. Keeping each source's count at the start of every block of
  // samples makes any sample quick to find.
  mutable std::mutex mutex_;
  mutable std::vector<std::vector<int64_t>> counts_;
  mutable int64_t block_ = -1;
  mutable std::vector<Draw> draws_;
};

// For validation: every sample of every source once, mixed so that the first few samples stand for the whole.
DatasetPointer mix(std::vector<DatasetPointer> sources);

}  // namespace braid
