#include "megatron_core/data/blend.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "megatron_core/support/error.h"
#include "megatron_core/support/hash.h"
#include "megatron_core/tensor/random.h"

namespace braid {
namespace {

constexpr int64_t kBlockSamples = 4096;
// More blocks than a global batch spans, so that no rank thread draws a block again.
constexpr size_t kMostBlocks = 64;

struct SomeSamples final : Dataset {
  explicit SomeSamples(DatasetPointer all) : whole(std::move(all)) {}
  int64_t size() const override { return std::ssize(indices); }
  Sample sample(int64_t index) const override { return whole->sample(indices[index]); }
  TokenCounts count(int64_t index) const override { return whole->count(indices[index]); }
  bool reads_to_count() const override { return whole->reads_to_count(); }

  DatasetPointer whole;
  std::vector<int64_t> indices;
};

}  // namespace

Blend::Blend(std::vector<Source> sources, int64_t first_sample)
    : sources_(std::move(sources)), first_sample_(first_sample) {}

int64_t Blend::size() const {
  int64_t total = 0;
  for (const Source& source : sources_) total += source.weight > 0 ? source.samples->size() : 0;
  return total;
}

Sample Blend::sample(int64_t index) const {
  const Draw draw = locate(index);
  return sources_[draw.source].samples->sample(draw.index);
}

TokenCounts Blend::count(int64_t index) const {
  const Draw draw = locate(index);
  return sources_[draw.source].samples->count(draw.index);
}

std::string Blend::origin(int64_t index) const {
  const Draw draw = locate(index);
  return sources_[draw.source].samples->origin(draw.index);
}

bool Blend::reads_to_count() const {
  return std::ranges::any_of(sources_, [](const Source& source) { return source.samples->reads_to_count(); });
}

// A source keeps within about a sample of its share.
void Blend::prepare(Range samples, const Crew& crew, Console& console) const {
  if (samples.size() <= 0) return;
  const std::vector<int64_t> drawn = drawn_before(samples.begin);
  for (size_t number = 0; number < sources_.size(); ++number) {
    const Source& source = sources_[number];
    const auto share = std::llround(std::ceil(source.weight * static_cast<double>(samples.size())));
    source.samples->prepare(Range{0, share}.shifted(source.first + drawn[number]), crew, console);
  }
}

std::vector<int64_t> Blend::drawn_before(int64_t index) const {
  if (sources_.size() == 1) return {index - first_sample_};
  const std::scoped_lock lock(mutex_);
  const auto [block, place] = find(index);
  std::vector<int64_t> counts = block.counts;
  for (const Draw& draw : std::span(block.draws).first(place)) ++counts[draw.source];
  return counts;
}

Blend::Draw Blend::locate(int64_t index) const {
  if (sources_.size() == 1) return {0, sources_.front().first + index - first_sample_};
  const std::scoped_lock lock(mutex_);
  const auto [block, place] = find(index);
  return block.draws[place];
}

// Drawing goes on from the latest known counts: a recent block's, or those that the blend was given, or
// zeros.
std::pair<const Blend::Block&, int64_t> Blend::find(int64_t index) const {
  index -= first_sample_;
  require(index >= 0, "a sample of an earlier stage is asked for");
  auto found = recent_.upper_bound(index);
  if (found == recent_.begin() || index >= std::prev(found)->first + kBlockSamples) {
    std::vector<int64_t> counts(sources_.size());
    std::ranges::transform(sources_, counts.begin(), &Source::drawn);
    int64_t first = std::reduce(counts.begin(), counts.end());
    if (first > index) std::ranges::fill(counts, first = 0);
    if (found != recent_.begin() && std::prev(found)->first >= first) {
      first = std::prev(found)->first;
      counts = std::prev(found)->second.counts;
    }
    for (; index >= first + kBlockSamples; first += kBlockSamples) draw_block(first, counts);
    if (recent_.size() == kMostBlocks)
      recent_.erase(
          std::ranges::min_element(recent_, {}, [](const auto& entry) { return entry.second.last_use; }));
    Block& block = recent_[first] = {counts};
    block.draws = draw_block(first, counts);
    found = recent_.upper_bound(index);
  }
  auto& [first, block] = *std::prev(found);
  block.last_use = ++uses_;
  return {block, index - first};
}

std::vector<Blend::Draw> Blend::draw_block(int64_t first, std::vector<int64_t>& counts) const {
  std::vector<Draw> draws;
  for (int64_t index = first; index < first + kBlockSamples; ++index) {
    const auto lag = [&](size_t source) {
      return sources_[source].weight * static_cast<double>(std::max<int64_t>(index, 1)) -
             static_cast<double>(counts[source]);
    };
    size_t furthest = 0;
    double most = -HUGE_VAL;
    for (size_t source = 0; source < sources_.size(); ++source) {
      if (sources_[source].weight > 0 && lag(source) > most) most = lag(furthest = source);
    }
    draws.push_back({static_cast<int32_t>(furthest), sources_[furthest].first + counts[furthest]++});
  }
  return draws;
}

Mix::Mix(std::vector<DatasetPointer> sources) : sources_(std::move(sources)) {
  for (const DatasetPointer& source : sources_)
    ends_.push_back(source->size() + (ends_.empty() ? 0 : ends_.back()));
}

std::pair<size_t, int64_t> Mix::locate(int64_t index) const {
  index = permuted_index(RandomKey{}, index, size());
  const size_t source = std::ranges::upper_bound(ends_, index) - ends_.begin();
  return {source, index - (source == 0 ? 0 : ends_[source - 1])};
}

Sample Mix::sample(int64_t index) const {
  const auto [source, own] = locate(index);
  return sources_[source]->sample(own);
}

TokenCounts Mix::count(int64_t index) const {
  const auto [source, own] = locate(index);
  return sources_[source]->count(own);
}

bool Mix::reads_to_count() const { return std::ranges::any_of(sources_, &Dataset::reads_to_count); }

uint64_t Mix::fingerprint() const {
  Hash hash;
  for (const DatasetPointer& source : sources_) hash = hash.then(static_cast<int64_t>(source->fingerprint()));
  return hash.bits;
}

uint64_t Mix::sampled_fingerprint(int64_t most_tokens) const {
  Hash hash;
  for (const DatasetPointer& source : sources_)
    hash = hash.then(static_cast<int64_t>(source->sampled_fingerprint(most_tokens / std::ssize(sources_))));
  return hash.bits;
}

std::vector<DatasetPointer> Mix::by_source(int64_t samples) const {
  std::vector<std::shared_ptr<SomeSamples>> parts;
  parts.reserve(sources_.size());
  for (const DatasetPointer& source : sources_) parts.push_back(std::make_shared<SomeSamples>(source));
  for (int64_t index = 0; index < samples; ++index) {
    const auto [source, own] = locate(index);
    parts[source]->indices.push_back(own);
  }
  return {parts.begin(), parts.end()};
}

}  // namespace braid
