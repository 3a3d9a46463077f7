// The tokens of a corpus: one .bin and .idx pair, or several that are read as if they were joined.
#pragma once

#include <deque>

#include "megatron_core/data/pretraining/indexed_dataset.h"

namespace braid {

// Opening reads a few bytes of each index. `survey_shards` checks the rest.
class Shards : Pinned {
 public:
  explicit Shards(std::vector<std::string> prefixes);

  const std::vector<std::string>& prefixes() const { return prefixes_; }
  std::vector<std::string> files() const;
  const IndexedDataset& shard(size_t number) const { return shards_[number]; }

  // These three are as IndexedDataset's.
  int64_t documents() const { return first_documents_.back(); }
  int64_t start_of(int64_t document) const;
  void read(Range tokens, int64_t vocabulary_size, std::vector<int32_t>& ids) const;
  // A token's document and its place there, in words. With several shards, also the shard.
  std::string describe(int64_t token) const;

 private:
  std::vector<std::string> prefixes_;
  std::deque<IndexedDataset> shards_;
  std::vector<int64_t> first_documents_{0}, first_tokens_{0};  // of each shard, and then the totals
};

// Some documents of a corpus, cut off outside a range of token positions.
struct CorpusSplit {
  std::shared_ptr<const Shards> corpus;
  Range documents;
  Range tokens;
  uint64_t corpus_hash = 0;
};

}  // namespace braid
