// One epoch's shuffled order of a split's documents, and the stream of tokens that they make in that order.
#pragma once

#include "megatron_core/data/pretraining/shards.h"
#include "megatron_core/io/crew.h"
#include "megatron_core/tensor/random.h"

namespace braid {

// Which document stands at a place follows from the key alone. Where it lies in the stream depends on all the
// documents before it, so a table has that for every eighth place. A large table is a file in the cache, of
// which a rank reads a few pages for each sample.
class DocumentOrder {
 public:
  struct Epoch {
    CorpusSplit split;
    RandomKey key;

    // The tokens of the document at that place.
    Range document_at(int64_t place) const;
  };

  // Has the crew make the table's file, unless the cache has it, or the table is so small that each process
  // makes its own. False if the cache cannot be written.
  static bool store(const Epoch& epoch, const std::string& cache, const Crew& crew, Console& console);

  // This process alone makes a table that is not stored.
  DocumentOrder(Epoch epoch, const std::string& cache);

  // Appends the tokens at these positions of the stream. Refuses, and removes, a file that is damaged there.
  void read(Range positions, int64_t vocabulary_size, std::vector<int32_t>& ids) const;
  // The corpus's token that has this position in the stream.
  int64_t token_at(int64_t position) const;

 private:
  struct Start {
    int64_t place = 0, position = 0;
  };

  int64_t entry(int64_t number) const;
  int64_t first_entry_above(Range entries, int64_t value) const;
  // The document that has this position of the stream.
  Start find(int64_t position) const;
  [[noreturn]] void refuse_damage() const;

  Epoch epoch_;
  std::string path_;
  std::optional<MappedFile> file_;
  std::vector<int64_t> table_;  // if there is no file
};

}  // namespace braid
