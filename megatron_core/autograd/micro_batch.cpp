#include "megatron_core/autograd/micro_batch.h"

#include <algorithm>
#include <numeric>

#include "megatron_core/backend/operations.h"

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

// Pads the batch, and ends its last segment.
void pad(MicroBatch& batch, int64_t row_multiple) {
  batch.tokens = batch.rows();
  if (const int64_t padding = round_up(std::max<int64_t>(batch.tokens, 1), row_multiple) - batch.tokens;
      padding > 0) {
    const std::vector<int32_t> zeros(padding);
    append(batch, {.ids = zeros, .labels = std::vector(padding, kUnscored), .positions = zeros}, 0);
  }
  batch.segment_offsets.push_back(static_cast<int32_t>(batch.rows()));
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
    const bool goes_on = at > 0 && kernel::continues_leaf(&coordinates[at - 2], &coordinates[at], places);
    if (!goes_on) ends.push_back(ends.empty() ? 0 : ends.back());
    ++ends.back();
  }
  return ends;
}

MicroBatch MicroBatch::coordinates_of(std::span<const int32_t> some_rows) const {
  MicroBatch part;
  part.coordinates.resize(2 * some_rows.size());
  for (int64_t i = 0; i < std::ssize(some_rows); ++i)
    std::copy_n(&coordinates[2 * int64_t{some_rows[i]}], 2, &part.coordinates[2 * i]);
  return part;
}

MicroBatch make_micro_batch(std::span<const Sample> samples, int64_t first_sample, int64_t row_multiple) {
  MicroBatch batch;
  for (const Sample& sample : samples) append(batch, sample, first_sample++);
  pad(batch, row_multiple);
  return batch;
}

std::vector<int64_t> even_cuts(const MicroBatch& whole, int64_t parts, int64_t places) {
  std::vector<int64_t> allowed = whole.run_ends(places), cuts{0};
  allowed.insert(allowed.begin(), 0);
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t wanted = even_part(whole.rows(), parts, part).end;
    const auto after = std::ranges::lower_bound(allowed, wanted);
    cuts.push_back(*after == wanted || *after - wanted <= wanted - after[-1] ? *after : after[-1]);
  }
  return cuts;
}

MicroBatch cut_micro_batch(std::shared_ptr<const MicroBatch> whole, std::vector<int64_t> cuts, int64_t part,
                           int64_t row_multiple) {
  const Range rows{cuts[part], cuts[part + 1]};
  const auto run_of = [&](const std::vector<int32_t>& values, int64_t each) {
    return std::vector(values.begin() + rows.begin * each, values.begin() + rows.end * each);
  };
  const auto own_row = [&](int64_t row) { return static_cast<int32_t>(row - rows.begin); };
  MicroBatch batch{run_of(whole->ids, 1), run_of(whole->positions, 1), run_of(whole->coordinates, 2)};
  if (rows.size() > 0) batch.segment_offsets.push_back(0);
  for (const int32_t start : whole->segment_offsets) {
    if (rows.begin < start && start < rows.end) batch.segment_offsets.push_back(own_row(start));
  }
  for (size_t i = 0; i < whole->labels.size(); ++i) {
    if (!rows.contains(whole->scored_rows[i])) continue;
    batch.scored_rows.push_back(own_row(whole->scored_rows[i]));
    batch.labels.push_back(whole->labels[i]);
  }
  pad(batch, row_multiple);
  batch.whole = std::move(whole);
  batch.cuts = std::move(cuts);
  return batch;
}

}  // namespace braid
