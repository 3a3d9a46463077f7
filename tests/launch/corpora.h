// Seeded corpora, written as another tool would write them.
#pragma once

#include <filesystem>
#include <random>

#include "megatron_core/data/pretraining/indexed_dataset.h"

namespace braid::test {

using Documents = std::vector<std::vector<int32_t>>;

// Each has up to `longest` bytes, and then the byte tokenizer's end token.
inline Documents drawn_documents(int64_t count, unsigned longest, unsigned seed) {
  std::mt19937 random(seed);
  Documents documents(count);
  for (std::vector<int32_t>& ids : documents) {
    ids.resize(random() % (longest + 1));
    for (int32_t& id : ids) id = static_cast<int32_t>(random() % 256);
    ids.push_back(256);
  }
  return documents;
}

// Returns the hash that the pair's label had.
inline uint64_t write_unlabelled(const std::string& prefix, std::span<const std::vector<int32_t>> documents) {
  make_folders(std::filesystem::path(prefix).parent_path());
  IndexedDatasetWriter writer(prefix, 257);
  for (const std::vector<int32_t>& ids : documents) {
    writer.append(ids);
    writer.end_document();
  }
  writer.finish();
  const uint64_t hash = CorpusLabel::read(prefix).value_or(CorpusLabel()).survey.hash;
  std::filesystem::remove(CorpusLabel::path_of(prefix));
  return hash;
}

}  // namespace braid::test
