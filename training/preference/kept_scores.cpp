#include "training/preference/kept_scores.h"

#include <cstring>

#include "megatron_core/io/file.h"
#include "megatron_core/support/hash.h"

namespace braid {
namespace {

// The file is these entries, and then a hash of the model and the entries.
struct KeptScore {
  uint64_t pair = 0;
  PairReference reference;
};

std::string seal_of(uint64_t model, std::string_view entries) {
  const uint64_t bits = Hash{model}.then(entries).bits;
  return std::string(bytes_of<uint64_t>({&bits, 1}));
}

}  // namespace

ReferenceScores read_scores(const std::string& path, uint64_t model) {
  if (!path_exists(path)) return {};
  const MappedFile file(path);
  const std::string_view entries =
      file.bytes().substr(0, file.bytes().size() / sizeof(KeptScore) * sizeof(KeptScore));
  if (file.bytes().substr(entries.size()) != seal_of(model, entries)) return {};
  ReferenceScores scores;
  for (size_t at = 0; at < entries.size(); at += sizeof(KeptScore)) {
    KeptScore entry;
    std::memcpy(&entry, entries.data() + at, sizeof entry);
    scores.emplace(entry.pair, entry.reference);
  }
  return scores;
}

void write_scores(const std::string& path, uint64_t model, const ReferenceScores& scores) {
  std::vector<KeptScore> entries;
  entries.reserve(scores.size());
  for (const auto& [pair, reference] : scores) entries.push_back({pair, reference});
  const std::string_view bytes = bytes_of<KeptScore>(entries);
  write_file(path, std::string(bytes) + seal_of(model, bytes));
}

}  // namespace braid
