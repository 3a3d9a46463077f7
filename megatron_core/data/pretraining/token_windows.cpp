#include "megatron_core/data/pretraining/token_windows.h"

#include <algorithm>

namespace braid {

TokenWindows::TokenWindows(CorpusSplit split, const WindowOptions& options, std::optional<RandomKey> shuffle)
    : split_(std::move(split)), options_(options), shuffle_(shuffle) {}

int64_t TokenWindows::size() const {
  const int64_t targets = std::max<int64_t>(split_.tokens.size() - 1, 0);
  return shuffle_ ? targets / options_.length : ceil_div(targets, options_.length);
}

Sample TokenWindows::sample(int64_t index) const {
  const std::vector<int32_t> window = read_window(index);
  Sample sample = Sample::of({window.begin(), window.end() - 1}, {window.begin() + 1, window.end()});
  int32_t document_start = 0;
  for (int32_t place = 0; place < std::ssize(sample.ids); ++place) {
    if (options_.reset_position_ids) sample.positions[place] = place - document_start;
    if (options_.reset_attention_mask && place == document_start && place > 0)
      sample.segment_starts.push_back(place);
    if (sample.ids[place] != options_.end_of_document) continue;
    if (options_.eod_mask_loss) sample.labels[place] = kUnscored;
    document_start = place + 1;
  }
  return sample;
}

TokenCounts TokenWindows::count(int64_t index) const {
  return shuffle_ && !options_.eod_mask_loss ? TokenCounts{options_.length, options_.length}
                                             : Dataset::count(index);
}

Range TokenWindows::shuffled_document(RandomKey order, int64_t place) const {
  const int64_t document =
      split_.documents.begin +
      (options_.shuffle_documents ? permuted_index(order, place, split_.documents.size()) : place);
  const auto start_of = [&](int64_t number) {
    return std::clamp(split_.corpus->start_of(number), split_.tokens.begin, split_.tokens.end);
  };
  return {start_of(document), start_of(document + 1)};
}

// A global batch may straddle two epochs, so the document ends of neighbouring epochs stay cached.
TokenWindows::DocumentEnds TokenWindows::document_ends(int64_t epoch, RandomKey order) const {
  const std::scoped_lock lock(mutex_);
  std::erase_if(recent_epochs_, [&](const auto& entry) { return std::abs(entry.first - epoch) > 1; });
  DocumentEnds& cached = recent_epochs_[epoch];
  if (!cached) {
    std::vector<int64_t> ends(split_.documents.size());
    int64_t end = 0;
    for (int64_t place = 0; place < std::ssize(ends); ++place) {
      end += shuffled_document(order, place).size();
      ends[place] = end;
    }
    cached = std::make_shared<const std::vector<int64_t>>(std::move(ends));
  }
  return cached;
}

std::vector<int32_t> TokenWindows::read_window(int64_t index) const {
  const int64_t length = options_.length;
  std::vector<int32_t> window;
  if (!shuffle_) {
    split_.corpus->read(block_at(split_.tokens.begin + index * length, length + 1, split_.tokens.end),
                        options_.vocabulary_size, window);
    return window;
  }
  const int64_t epoch = index / size();
  const RandomKey key = shuffle_->derive(epoch);
  const RandomKey order = key.derive("documents");
  const DocumentEnds ends = document_ends(epoch, order);
  const int64_t start = permuted_index(key.derive("windows"), index % size(), size()) * length;
  for (int64_t place = std::ranges::upper_bound(*ends, start) - ends->begin(); std::ssize(window) <= length;
       ++place) {
    const int64_t document_end = shuffled_document(order, place).end;
    const int64_t left_in_document = (*ends)[place] - (start + std::ssize(window));
    split_.corpus->read(
        block_at(document_end - left_in_document, length + 1 - std::ssize(window), document_end),
        options_.vocabulary_size, window);
  }
  return window;
}

}  // namespace braid
