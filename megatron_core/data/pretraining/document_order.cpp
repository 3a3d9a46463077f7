#include "megatron_core/data/pretraining/document_order.h"

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <utility>

#include "megatron_core/io/file_contents.h"
#include "megatron_core/io/json.h"

namespace braid {
namespace {

using Epoch = DocumentOrder::Epoch;

// Places form groups, and groups form blocks. The table has each group's end, counted from the start of its
// block, and then each block's end in the stream. So each block can be made without the others.
constexpr int64_t kGroupPlaces = 8, kBlockGroups = 4096;
constexpr int64_t kEntryBytes = sizeof(int64_t);

int64_t groups_in(const Epoch& epoch) { return ceil_div(epoch.split.documents.size(), kGroupPlaces); }
int64_t blocks_in(const Epoch& epoch) { return ceil_div(groups_in(epoch), kBlockGroups); }
int64_t table_bytes(const Epoch& epoch) { return (groups_in(epoch) + blocks_in(epoch)) * kEntryBytes; }

Range groups_of_block(const Epoch& epoch, int64_t block) {
  return block_at(block * kBlockGroups, kBlockGroups, groups_in(epoch));
}
Range places_of_group(const Epoch& epoch, int64_t group) {
  return block_at(group * kGroupPlaces, kGroupPlaces, epoch.split.documents.size());
}

std::vector<int64_t> group_ends(const Epoch& epoch, int64_t block) {
  const Range groups = groups_of_block(epoch, block);
  std::vector<int64_t> ends(groups.size());
  for (int64_t group = groups.begin, end = 0; group < groups.end; ++group) {
    const Range places = places_of_group(epoch, group);
    for (int64_t place = places.begin; place < places.end; ++place) end += epoch.document_at(place).size();
    ends[group - groups.begin] = end;
  }
  return ends;
}

std::string table_path(const Epoch& epoch, const std::string& cache) {
  Hash hash = Hash{epoch.split.corpus_hash}.then(static_cast<int64_t>(epoch.key.bits));
  for (const Range range : {epoch.split.documents, epoch.split.tokens, Range{kGroupPlaces, kBlockGroups}})
    hash = hash.then(range.begin).then(range.end);
  return cache_entry(cache, "order", hash);
}

bool is_stored(const Epoch& epoch, const std::string& path) {
  std::error_code absent;
  return std::cmp_equal(std::filesystem::file_size(path, absent), table_bytes(epoch));
}

// A task writes one block into the leader's file, and gives the block's tokens.
Errand::Task prepare_order(const Json& brief) {
  const std::string path = brief.at("path");
  if (!path_exists(path)) fail("{} is not on this host", path);
  const auto range = [&](const char* key) { return Range{brief.at(key).at(0), brief.at(key).at(1)}; };
  const Epoch epoch{{std::make_shared<Shards>(brief.at("prefixes").get<std::vector<std::string>>()),
                     range("documents"), range("tokens")},
                    RandomKey{brief.at("key").get<uint64_t>()}};
  return [epoch, file = std::make_shared<File>(path, File::Mode::Append)](int64_t block) {
    const std::vector<int64_t> ends = group_ends(epoch, block);
    file->write_at(block * kBlockGroups * kEntryBytes, bytes_of<int64_t>(ends));
    return Json(ends.back());
  };
}

const Errand kOrder("order", prepare_order);

}  // namespace

Range Epoch::document_at(int64_t place) const {
  const int64_t document = split.documents.begin + permuted_index(key, place, split.documents.size());
  const auto start_of = [&](int64_t number) {
    return std::clamp(split.corpus->start_of(number), split.tokens.begin, split.tokens.end);
  };
  return {start_of(document), start_of(document + 1)};
}

bool DocumentOrder::store(const Epoch& epoch, const std::string& cache, const Crew& crew, Console& console) {
  const std::string path = table_path(epoch, cache);
  if (blocks_in(epoch) <= 1 || is_stored(epoch, path)) return true;
  std::optional<StagedFile> staged;
  try {
    make_folders(cache);
    staged.emplace(path, Readers::Owner);
  } catch (const std::runtime_error&) {
    return false;
  }
  const File file(staged->temporary_path(), File::Mode::Append);
  file.truncate(table_bytes(epoch));
  const auto& [corpus, documents, tokens, hash] = epoch.split;
  const Json brief{{"path", file.path()},
                   {"prefixes", corpus->prefixes()},
                   {"documents", {documents.begin, documents.end}},
                   {"tokens", {tokens.begin, tokens.end}},
                   {"key", epoch.key.bits}};
  const std::vector<Json> sizes =
      crew.share({kOrder, brief, blocks_in(epoch), corpus->files(),
                  [&](double fraction) { console.progress_bar("shuffling documents", fraction); }});
  std::vector<int64_t> ends(sizes.size());
  for (int64_t block = 0, end = 0; block < std::ssize(ends); ++block)
    ends[block] = end += sizes[block].get<int64_t>();
  file.write_at(groups_in(epoch) * kEntryBytes, bytes_of<int64_t>(ends));
  staged->publish();
  return true;
}

DocumentOrder::DocumentOrder(Epoch epoch, const std::string& cache)
    : epoch_(std::move(epoch)), path_(table_path(epoch_, cache)) {
  Console silent(nullptr);
  if (blocks_in(epoch_) > 1 && store(epoch_, cache, Crew(), silent)) {
    file_.emplace(path_);
    return;
  }
  table_.resize(table_bytes(epoch_) / kEntryBytes);
  for (int64_t block = 0, end = 0; block < blocks_in(epoch_); ++block) {
    const std::vector<int64_t> ends = group_ends(epoch_, block);
    std::ranges::copy(ends, table_.begin() + block * kBlockGroups);
    table_[groups_in(epoch_) + block] = end += ends.back();
  }
}

int64_t DocumentOrder::entry(int64_t number) const {
  if (!file_) return table_[number];
  int64_t value = 0;
  file_->copy(number * kEntryBytes, kEntryBytes, &value);
  if (value < 0 || value > epoch_.split.tokens.size()) refuse_damage();
  return value;
}

int64_t DocumentOrder::first_entry_above(Range entries, int64_t value) const {
  int64_t low = entries.begin;
  for (int64_t high = entries.end; low < high;) {
    const int64_t middle = std::midpoint(low, high);
    if (entry(middle) > value) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  if (low == entries.end) refuse_damage();
  return low;
}

// Each entry that decides the result is checked: a block's two ends against its last group's end, and a
// group's two ends against the lengths of its documents.
DocumentOrder::Start DocumentOrder::find(int64_t position) const {
  const Range blocks = Range{0, blocks_in(epoch_)}.shifted(groups_in(epoch_));
  const int64_t block = first_entry_above(blocks, position);
  const int64_t block_start = block == blocks.begin ? 0 : entry(block - 1);
  const Range groups = groups_of_block(epoch_, block - blocks.begin);
  const int64_t group = first_entry_above(groups, position - block_start);
  const Range places = places_of_group(epoch_, group);
  Start found;
  int64_t end = block_start + (group == groups.begin ? 0 : entry(group - 1));
  for (int64_t place = places.begin; place < places.end; ++place) {
    if (end <= position) found = {place, end};
    end += epoch_.document_at(place).size();
  }
  if (end != block_start + entry(group) || block_start + entry(groups.end - 1) != entry(block))
    refuse_damage();
  return found;
}

void DocumentOrder::read(Range positions, int64_t vocabulary_size, std::vector<int32_t>& ids) const {
  for (auto [place, start] = find(positions.begin); start < positions.end; ++place) {
    if (place == epoch_.split.documents.size()) refuse_damage();
    const Range document = epoch_.document_at(place);
    epoch_.split.corpus->read(overlap(document, positions.shifted(document.begin - start)), vocabulary_size,
                              ids);
    start += document.size();
  }
}

int64_t DocumentOrder::token_at(int64_t position) const {
  const Start start = find(position);
  return epoch_.document_at(start.place).begin + position - start.position;
}

void DocumentOrder::refuse_damage() const {
  const std::string& corpus = epoch_.split.corpus->prefixes().front();
  if (!file_) refuse("{}.idx has changed while it was in use", corpus);
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
  refuse(
      "the order of documents in {} does not fit {}.idx: one of the two is damaged, or has changed. The "
      "order "
      "is removed, and the next launch makes it again",
      path_, corpus);
}

}  // namespace braid
