// Reads and writes Megatron's tokenized corpus. PREFIX.bin holds the tokens back to back, and PREFIX.idx says
// where the documents lie.
#pragma once

#include <functional>
#include <vector>

#include "megatron_core/data/pretraining/corpus_label.h"
#include "megatron_core/io/console.h"
#include "megatron_core/io/staged_file.h"

namespace braid {

// The files are untrusted. Whatever has been checked, no call reads outside them.
class IndexedDataset {
 public:
  // How much of the index is checked when the files are opened.
  enum class Checks { Whole, Ends };

  explicit IndexedDataset(const std::string& prefix, Checks checks = Checks::Whole);

  static bool exists(const std::string& prefix);

  const std::string& prefix() const { return prefix_; }
  int64_t documents() const { return documents_; }
  int64_t tokens() const { return total_tokens_; }
  // The position of a document's first token. `start_of(documents())` is the number of tokens.
  int64_t start_of(int64_t document) const;
  // Appends tokens, refusing any that lies outside the vocabulary.
  void read(Range tokens, int64_t vocabulary_size, std::vector<int32_t>& ids) const;
  // Checks the index of these documents, and reads their tokens.
  TokenSurveyor survey(Range documents) const;
  // Refuses a .bin file that goes on after the index's last sequence.
  void require_no_more_tokens() const;
  [[noreturn]] void refuse_id(int64_t position, int64_t id, int64_t vocabulary_size) const;

 private:
  int64_t first_sequence_of(int64_t document) const;
  Range bytes_of_sequence(int64_t sequence) const;
  void check_index(Range documents) const;

  std::string prefix_;
  MappedFile index_, tokens_;
  int type_ = 0;
  int64_t token_bytes_ = 0;
  int64_t sequences_ = 0;
  int64_t documents_ = 0;
  int64_t total_tokens_ = 0;
};

// No file appears under its own name until `finish`.
class IndexedDatasetWriter {
 public:
  IndexedDatasetWriter(std::string prefix, int64_t vocabulary_size, Readers readers = Readers::Anyone);

  void append(std::span<const int32_t> ids);
  // A document with no tokens is left out.
  void end_document();
  // Writes all three files under temporary names, calls `before_publishing`, and renames them. The .idx comes
  // last, so the pair loads only once it is whole; the caller must remove the .idx of another pair by then.
  // This fills in the label's survey and stamp.
  void finish(CorpusLabel label = {}, const std::function<void()>& before_publishing = [] {});

  int64_t documents() const { return std::ssize(boundaries_) - 1; }
  int64_t tokens() const { return tokens_; }

 private:
  void flush();
  std::string index_bytes() const;

  std::string prefix_;
  bool narrow_;
  Readers readers_;
  StagedFile file_;
  TokenSurveyor surveyor_;
  std::string unwritten_;
  std::vector<int32_t> lengths_;
  std::vector<int64_t> boundaries_{0};
  int64_t tokens_ = 0;
  int64_t document_start_ = 0;
};

}  // namespace braid
