// Reads and writes Megatron's tokenized corpus. PREFIX.bin holds the tokens back to back, and PREFIX.idx says
// where the documents lie.
#pragma once

#include <vector>

#include "megatron_core/io/file.h"

namespace braid {

// The files are untrusted: the whole index is checked when they are opened.
class IndexedDataset {
 public:
  explicit IndexedDataset(const std::string& prefix);

  static bool exists(const std::string& prefix);

  int64_t documents() const { return documents_; }
  // The position of a document's first token. `start_of(documents())` is the number of tokens.
  int64_t start_of(int64_t document) const;
  // Appends tokens, refusing any that lies outside the vocabulary.
  void read(Range tokens, int64_t vocabulary_size, std::vector<int32_t>& ids) const;

 private:
  void check_index();

  std::string prefix_;
  MappedFile index_, tokens_;
  int type_ = 0;
  int64_t token_bytes_ = 0;
  int64_t sequences_ = 0;
  int64_t documents_ = 0;
  int64_t total_tokens_ = 0;
};

// Neither the .bin nor the .idx file appears under its own name until `finish`.
class IndexedDatasetWriter {
 public:
  IndexedDatasetWriter(std::string prefix, int64_t vocabulary_size);

  void append(std::span<const int32_t> ids);
  // A document with no tokens is left out.
  void end_document();
  void finish();

  int64_t documents() const { return std::ssize(boundaries_) - 1; }
  int64_t tokens() const { return tokens_; }

 private:
  void flush();

  std::string prefix_;
  bool narrow_;
  RemoveOnExit temporary_;
  File file_;
  std::string unwritten_;
  std::vector<int32_t> lengths_;
  std::vector<int64_t> boundaries_{0};
  int64_t tokens_ = 0;
  int64_t document_start_ = 0;
};

}  // namespace braid
