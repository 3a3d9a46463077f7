#include "megatron_core/autograd/micro_batch.h"

#include <algorithm>
#include <numeric>

namespace braid {
namespace {

void append(MicroBatch& batch, const Sample& sample, int64_t number) {
  const auto first_row = static_cast<int32_t>(batch.rows());
  batch.ids.insert(batch.ids.end(), sample.ids.begin(), sample.ids.end());
  batch.positions.insert(batch.positions.end(), sample.positions.begin(), sample.positions.end());
  for (const int32_t start : sample.segment_starts) batch.segment_offsets.push_back(first_row + start);
  for (int32_t place = 0; place < std::ssize(sample.ids); ++place) {
    batch.coordinates.insert(batch.coordinates.end(), {static_cast<int32_t>(number), place});
    if (sample.labels[place] == kUnscored) continue;
    batch.scored_rows.push_back(first_row + place);
    batch.labels.push_back(sample.labels[place]);
  }
}

}  // namespace

Sample Sample::of(std::vector<int32_t> ids, std::vector<int32_t> labels) {
  std::vector<int32_t> positions(ids.size());
  std::iota(positions.begin(), positions.end(), 0);
  return {.ids = std::move(ids), .labels = std::move(labels), .positions = std::move(positions)};
}

int64_t Sample::scored_tokens() const { return std::ssize(labels) - std::ranges::count(labels, kUnscored); }

// The padding has the number of a real sample, but its places start again at 0.
std::vector<int64_t> MicroBatch::run_ends(int64_t places) const {
  std::vector<int64_t> ends;
  for (size_t at = 0; at < coordinates.size(); at += 2) {
    const bool goes_on = at > 0 && coordinates[at] == coordinates[at - 2] &&
                         coordinates[at + 1] > coordinates[at - 1] &&
                         coordinates[at + 1] / places == coordinates[at - 1] / places;
    if (!goes_on) ends.push_back(ends.empty() ? 0 : ends.back());
    ++ends.back();
  }
  return ends;
}

MicroBatch MicroBatch::coordinates_of(std::span<const int32_t> some_rows) const {
  MicroBatch part;
  for (const int64_t row : some_rows)
    part.coordinates.insert(part.coordinates.end(), {coordinates[2 * row], coordinates[2 * row + 1]});
  return part;
}

MicroBatch make_micro_batch(std::span<const Sample> samples, int64_t first_sample, int64_t row_multiple) {
  MicroBatch batch;
  for (const Sample& sample : samples) append(batch, sample, first_sample++);
  batch.tokens = batch.rows();
  if (const int64_t padding = round_up(batch.tokens, row_multiple) - batch.tokens; padding > 0) {
    const std::vector<int32_t> zeros(padding);
    append(batch, {.ids = zeros, .labels = std::vector(padding, kUnscored), .positions = zeros}, 0);
  }
  batch.segment_offsets.push_back(static_cast<int32_t>(batch.rows()));
  return batch;
}

}  // namespace braid
