#include "megatron_core/data/blend.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/tensor/random.h"

namespace braid {
namespace {

constexpr int64_t kBlockSamples = 4096;

int64_t total_size(const std::vector<DatasetPointer>& sources) {
  int64_t total = 0;
  for (const DatasetPointer& source : sources) total += source->size();
  return total;
}

class Mix final : public Dataset {
 public:
  explicit Mix(std::vector<DatasetPointer> sources)
      : sources_(std::move(sources)), size_(total_size(sources_)) {}

  int64_t size() const override { return size_; }
  Sample sample(int64_t index) const override {
    index = permuted_index(RandomKey{}, index, size_);
    auto source = sources_.begin();
    for (; index >= (*source)->size(); ++source) index -= (*source)->size();
    return (*source)->sample(index);
  }

 private:
  std::vector<DatasetPointer> sources_;
  int64_t size_;
};

}  // namespace

Blend::Blend(std::vector<DatasetPointer> sources, std::vector<double> weights)
    : sources_(std::move(sources)),
      weights_(std::move(weights)),
      counts_{std::vector<int64_t>(sources_.size())} {}

int64_t Blend::size() const { return total_size(sources_); }

Sample Blend::sample(int64_t index) const {
  const Draw draw = locate(index);
  return draw.source->sample(draw.index);
}

TokenCounts Blend::count(int64_t index) const {
  const Draw draw = locate(index);
  return draw.source->count(draw.index);
}

Blend::Draw Blend::locate(int64_t index) const {
  const std::scoped_lock lock(mutex_);
  const int64_t block = index / kBlockSamples;
  while (block_ != block) draw_block(std::min(block, std::ssize(counts_) - 1));
  return draws_[index % kBlockSamples];
}

void Blend::draw_block(int64_t block) const {
  std::vector<int64_t> counts = counts_[block];
  draws_.clear();
  for (int64_t index = block * kBlockSamples; index < (block + 1) * kBlockSamples; ++index) {
    const auto lag = [&](size_t source) {
      return weights_[source] * static_cast<double>(std::max<int64_t>(index, 1)) -
             static_cast<double>(counts[source]);
    };
    size_t furthest = 0;
    for (size_t source = 1; source < sources_.size(); ++source) {
      if (lag(source) > lag(furthest)) furthest = source;
    }
    draws_.push_back({sources_[furthest].get(), counts[furthest]++});
  }
  if (block + 1 == std::ssize(counts_)) counts_.push_back(counts);
  block_ = block;
}

DatasetPointer mix(std::vector<DatasetPointer> sources) {
  return sources.size() == 1 ? sources.front() : std::make_shared<Mix>(std::move(sources));
}

}  // namespace braid
