#include "megatron_core/data/pretraining/token_windows.h"

#include <algorithm>

namespace braid {
namespace {

constexpr int64_t kProbeTokens = 256, kLeastProbes = 16;

// Hashes evenly spaced runs of the tokens, or all if they are few, and likewise where the documents begin.
Hash probe(const CorpusSplit& split, int64_t probes) {
  Hash hash = Hash{}.then(split.tokens.size()).then(split.documents.size());
  const int64_t step = std::max(kProbeTokens, ceil_div(split.tokens.size(), probes));
  std::vector<int32_t> ids;
  for (int64_t first = split.tokens.begin; first < split.tokens.end; first += step) {
    ids.clear();
    split.corpus->read(block_at(first, kProbeTokens, split.tokens.end), INT32_MAX, ids);
    hash = hash.then(bytes_of<int32_t>(ids));
  }
  for (int64_t document = split.documents.begin; document < split.documents.end;
       document += ceil_div(split.documents.size(), probes))
    hash = hash.then(split.corpus->start_of(document) - split.corpus->start_of(split.documents.begin));
  return hash;
}

}  // namespace

uint64_t TokenWindows::fingerprint() const {
  Hash hash{split_.corpus_hash};
  for (const Range range : {split_.documents, split_.tokens}) hash = hash.then(range.begin).then(range.end);
  return with_options(split_.tokens.size() > 0 ? hash : Hash());
}

uint64_t TokenWindows::sampled_fingerprint(int64_t most_tokens) const {
  return with_options(probe(split_, std::max(kLeastProbes, most_tokens / kProbeTokens)));
}

uint64_t TokenWindows::with_options(Hash tokens) const {
  const bool shuffles_documents = shuffle_ && options_.shuffle_documents && split_.documents.size() > 1;
  Hash hash = tokens.then(size() > 0 ? options_.length : 0);
  for (const bool flag : {shuffles_documents, options_.reset_attention_mask, options_.reset_position_ids,
                          options_.eod_mask_loss})
    hash = hash.then(flag ? 1 + options_.end_of_document : 0);
  return hash.then(static_cast<int64_t>(shuffle_.value_or(RandomKey()).bits)).bits;
}

uint64_t TokenWindows::sampled_identity() const {
  const IndexedDataset& corpus = *split_.corpus;
  return probe({split_.corpus, {0, corpus.documents()}, {0, corpus.start_of(corpus.documents())}},
               kLeastProbes)
      .bits;
}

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
