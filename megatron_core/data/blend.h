// Two ways to combine several datasets into one: a weighted blend for training, and a mix for validation.
#pragma once

#include <map>
#include <mutex>

#include "megatron_core/data/dataset.h"

namespace braid {

// For training: each next sample comes from the source that is furthest behind its weight.
class Blend final : public Dataset {
 public:
  struct Source {
    DatasetPointer samples;
    double weight = 0;  // the weights add up to 1; a source of weight 0 gives no sample
    int64_t first = 0;  // the source's first sample to take
    // How many had been taken at some sample of the blend. That sample is the sum of these counts.
    int64_t drawn = 0;
  };

  // The blend's samples are numbered from `first_sample`.
  explicit Blend(std::vector<Source> sources, int64_t first_sample = 0);

  int64_t size() const override;
  Sample sample(int64_t index) const override;
  TokenCounts count(int64_t index) const override;
  std::string origin(int64_t index) const override;
  bool reads_to_count() const override;
  void prepare(Range samples, const Crew& crew, Console& console) const override;
  // How many samples each source has given before this one.
  std::vector<int64_t> drawn_before(int64_t index) const;

 private:
  struct Draw {
    int32_t source = 0;
    int64_t index = 0;
  };
  // Each draw depends on all earlier draws, through each source's count.
  struct Block {
    std::vector<int64_t> counts;  // before its first draw
    std::vector<Draw> draws;
    int64_t last_use = 0;
  };

  // Returns the block, and the place in it.
  std::pair<const Block&, int64_t> find(int64_t index) const;
  Draw locate(int64_t index) const;
  std::vector<Draw> draw_block(int64_t first, std::vector<int64_t>& counts) const;

  std::vector<Source> sources_;
  int64_t first_sample_;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, Block> recent_;  // by first draw
  mutable int64_t uses_ = 0;
};

// For validation: every sample of every source once, mixed so that the first few samples stand for the whole.
class Mix final : public Dataset {
 public:
  explicit Mix(std::vector<DatasetPointer> sources);

  int64_t size() const override { return ends_.back(); }
  Sample sample(int64_t index) const override;
  TokenCounts count(int64_t index) const override;
  bool reads_to_count() const override;
  uint64_t fingerprint() const override;
  uint64_t sampled_fingerprint(int64_t most_tokens) const override;
  // For each source, those of the first `samples` that are its own.
  std::vector<DatasetPointer> by_source(int64_t samples) const;

 private:
  std::pair<size_t, int64_t> locate(int64_t index) const;

  std::vector<DatasetPointer> sources_;
  std::vector<int64_t> ends_;
};

}  // namespace braid
