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
  Hash hash = tokens.then(size() > 0 ? options_.length : 0);
  for (const bool flag : {shuffles_documents(), options_.reset_attention_mask, options_.reset_position_ids,
                          options_.eod_mask_loss})
    hash = hash.then(flag ? 1 + options_.end_of_document : 0);
  return hash.then(static_cast<int64_t>(shuffle_.value_or(RandomKey()).bits)).bits;
}

uint64_t TokenWindows::sampled_identity() const {
  const Shards& corpus = *split_.corpus;
  return probe({split_.corpus, {0, corpus.documents()}, {0, corpus.start_of(corpus.documents())}},
               kLeastProbes)
      .bits;
}

TokenWindows::TokenWindows(CorpusSplit split, WindowOptions options, std::optional<RandomKey> shuffle)
    : split_(std::move(split)), options_(std::move(options)), shuffle_(shuffle) {}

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
  if (reads_to_count()) return Dataset::count(index);
  const int64_t length = options_.length;
  const int64_t tokens = shuffle_ ? length : std::min(length, split_.tokens.size() - 1 - index * length);
  return {tokens, tokens};
}

bool TokenWindows::shuffles_documents() const {
  return shuffle_ && options_.shuffle_documents && split_.documents.size() > 1;
}

RandomKey TokenWindows::key_of(int64_t epoch, std::string_view what) const {
  return shuffle_.value_or(RandomKey()).derive(epoch).derive(what);
}

void TokenWindows::prepare(Range samples, const Crew& crew, Console& console) const {
  constexpr int64_t kMostEpochs = 8;
  if (!shuffles_documents() || samples.size() <= 0) return;
  const Range epochs = block_at(samples.begin / size(), kMostEpochs, ceil_div(samples.end, size()));
  for (int64_t epoch = epochs.begin; epoch < epochs.end; ++epoch) {
    if (DocumentOrder::store({split_, key_of(epoch, "documents")}, options_.cache, crew, console)) continue;
    return console.line(
        fmt::format("note: {} cannot be written, so each process orders {} documents for itself, at each "
                    "launch; set model.data.index_mapping_dir",
                    options_.cache, split_.documents.size()));
  }
}

// A global batch may straddle two epochs, so the orders of neighbouring epochs stay open.
std::shared_ptr<const DocumentOrder> TokenWindows::order_of(int64_t epoch) const {
  const std::scoped_lock lock(mutex_);
  std::erase_if(recent_epochs_, [&](const auto& entry) { return std::abs(entry.first - epoch) > 1; });
  std::shared_ptr<const DocumentOrder>& order = recent_epochs_[epoch];
  if (!order)
    order = std::make_shared<DocumentOrder>(DocumentOrder::Epoch{split_, key_of(epoch, "documents")},
                                            options_.cache);
  return order;
}

Range TokenWindows::positions_of(int64_t index) const {
  const int64_t epoch = index / size();
  const int64_t number = shuffle_ ? permuted_index(key_of(epoch, "windows"), index % size(), size()) : index;
  return block_at(number * options_.length, options_.length + 1, split_.tokens.size());
}

std::string TokenWindows::origin(int64_t index) const {
  const int64_t epoch = index / size(), position = positions_of(index).begin;
  const int64_t token =
      shuffles_documents() ? order_of(epoch)->token_at(position) : split_.tokens.begin + position;
  return "epoch " + std::to_string(epoch + 1) + ", starting at " + split_.corpus->describe(token);
}

std::vector<int32_t> TokenWindows::read_window(int64_t index) const {
  const int64_t epoch = index / size();
  const Range positions = positions_of(index);
  std::vector<int32_t> window;
  if (shuffles_documents()) {
    order_of(epoch)->read(positions, options_.vocabulary_size, window);
  } else {
    split_.corpus->read(positions.shifted(split_.tokens.begin), options_.vocabulary_size, window);
  }
  return window;
}

}  // namespace braid
