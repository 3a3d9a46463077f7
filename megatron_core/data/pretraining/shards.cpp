#include "megatron_core/data/pretraining/shards.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace braid {
namespace {

size_t shard_with(const std::vector<int64_t>& firsts, int64_t item) {
  return std::ranges::upper_bound(firsts, item) - firsts.begin() - 1;
}

}  // namespace

Shards::Shards(std::vector<std::string> prefixes) : prefixes_(std::move(prefixes)) {
  for (const std::string& prefix : prefixes_) {
    const IndexedDataset& added = shards_.emplace_back(prefix, IndexedDataset::Checks::Ends);
    first_documents_.push_back(first_documents_.back() + added.documents());
    first_tokens_.push_back(first_tokens_.back() + added.tokens());
  }
}

std::vector<std::string> Shards::files() const {
  std::vector<std::string> paths;
  for (const std::string& prefix : prefixes_) paths.insert(paths.end(), {prefix + ".bin", prefix + ".idx"});
  return paths;
}

int64_t Shards::start_of(int64_t document) const {
  if (document == documents()) return first_tokens_.back();
  const size_t number = shard_with(first_documents_, document);
  return first_tokens_[number] + shards_[number].start_of(document - first_documents_[number]);
}

std::string Shards::describe(int64_t token) const {
  const size_t number = shard_with(first_tokens_, token);
  Range among{first_documents_[number], first_documents_[number + 1]};
  while (among.size() > 1) {
    const int64_t middle = std::midpoint(among.begin, among.end);
    (start_of(middle) <= token ? among.begin : among.end) = middle;
  }
  return fmt::format("token {} of document {}{}", token - start_of(among.begin) + 1,
                     among.begin - first_documents_[number] + 1,
                     shards_.size() > 1 ? " of " + prefixes_[number] : "");
}

void Shards::read(Range tokens, int64_t vocabulary_size, std::vector<int32_t>& ids) const {
  for (size_t number = shard_with(first_tokens_, tokens.begin);
       number < shards_.size() && first_tokens_[number] < tokens.end; ++number) {
    const Range own{first_tokens_[number], first_tokens_[number + 1]};
    shards_[number].read(overlap(tokens, own).shifted(-own.begin), vocabulary_size, ids);
  }
}

}  // namespace braid
