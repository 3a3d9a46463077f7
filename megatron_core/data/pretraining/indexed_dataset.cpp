#include "megatron_core/data/pretraining/indexed_dataset.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "megatron_core/io/file_contents.h"
#include "megatron_core/support/error.h"

namespace braid {
namespace {

// The index: magic, version, token type, sequences, boundaries; then each sequence's length (i32), each
// sequence's byte offset (i64), and the document boundaries as sequence numbers (i64). Nothing in the
// index is aligned.
constexpr std::string_view kMagic{"MMIDIDX\0\0", 9};
constexpr int64_t kVersionAt = 9;
constexpr int64_t kTypeAt = 17;
constexpr int64_t kSequencesAt = 18;
constexpr int64_t kBoundariesAt = 26;
constexpr int64_t kArraysAt = 34;

enum TokenType { kUint8 = 1, kInt8 = 2, kInt16 = 3, kInt32 = 4, kInt64 = 5, kUint16 = 8 };
constexpr int64_t kLeastWideVocabulary = 65'500;
constexpr size_t kWriteSize = 1 << 20;

template <class T>
T load(const MappedFile& file, int64_t offset, int64_t index = 0) {
  T value;
  std::memcpy(&value, file.bytes().data() + offset + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(std::string& bytes, T value) {
  bytes += bytes_of(std::span<const T>(&value, 1));
}

// A block of a fixed size is narrowed with vector instructions.
void store_narrowed(std::string& bytes, std::span<const int32_t> ids) {
  std::array<uint16_t, 64> block{};
  for (; ids.size() >= block.size(); ids = ids.subspan(block.size())) {
    for (size_t i = 0; i < block.size(); ++i) block[i] = static_cast<uint16_t>(ids[i]);
    bytes += bytes_of<uint16_t>(block);
  }
  for (size_t i = 0; i < ids.size(); ++i) block[i] = static_cast<uint16_t>(ids[i]);
  bytes += bytes_of<uint16_t>(std::span(block).first(ids.size()));
}

// Calls `body` with a value of the C++ type that `code` stands for. Returns false if the code names
// no integer type.
template <class Body>
bool with_token_type(int code, Body body) {
  switch (code) {
    case kUint8: body(uint8_t{}); return true;
    case kInt8: body(int8_t{}); return true;
    case kInt16: body(int16_t{}); return true;
    case kInt32: body(int32_t{}); return true;
    case kInt64: body(int64_t{}); return true;
    case kUint16: body(uint16_t{}); return true;
    default: return false;
  }
}

}  // namespace

IndexedDataset::IndexedDataset(const std::string& prefix, Checks checks)
    : prefix_(prefix), index_(prefix + ".idx"), tokens_(prefix + ".bin") {
  const int64_t size = std::ssize(index_.bytes());
  if (size < kArraysAt || !index_.bytes().starts_with(kMagic)) {
    refuse("{}.idx: this is not a Megatron index: it does not begin with a MMIDIDX header", prefix_);
  }
  if (const auto version = load<uint64_t>(index_, kVersionAt); version != 1) {
    refuse("{}.idx: its format version is {}, and braid reads version 1", prefix_, version);
  }
  type_ = load<uint8_t>(index_, kTypeAt);
  if (!with_token_type(type_, [&](auto token) { token_bytes_ = sizeof token; })) {
    refuse("{}.idx: its token type {} is not an integer type", prefix_, type_);
  }
  sequences_ = load<int64_t>(index_, kSequencesAt);
  const auto boundaries = load<int64_t>(index_, kBoundariesAt);
  if (sequences_ < 0 || sequences_ > size || boundaries < 1 || boundaries > size ||
      kArraysAt + 12 * sequences_ + 8 * boundaries > size) {
    refuse("{}.idx: its {} bytes cannot hold {} sequences and {} boundaries; it is cut short or damaged",
           prefix_, size, sequences_, boundaries);
  }
  documents_ = boundaries - 1;
  const int64_t end = sequences_ == 0 ? 0 : bytes_of_sequence(sequences_ - 1).end;
  // Where the last sequence does not fit, the whole check finds the first fault.
  if (checks == Checks::Whole || end < 0 || end > std::ssize(tokens_.bytes())) check_index({0, documents_});
  total_tokens_ = end / token_bytes_;
}

bool IndexedDataset::exists(const std::string& prefix) {
  return path_exists(prefix + ".idx") && path_exists(prefix + ".bin");
}

int64_t IndexedDataset::first_sequence_of(int64_t document) const {
  return load<int64_t>(index_, kArraysAt + 12 * sequences_, document);
}

// A damaged offset wraps around.
Range IndexedDataset::bytes_of_sequence(int64_t sequence) const {
  const auto begin = load<uint64_t>(index_, kArraysAt + 4 * sequences_, sequence);
  const int64_t size = load<int32_t>(index_, kArraysAt, sequence) * token_bytes_;
  return {static_cast<int64_t>(begin), static_cast<int64_t>(begin + static_cast<uint64_t>(size))};
}

void IndexedDataset::check_index(Range documents) const {
  for (int64_t document = documents.begin, previous = 0; document <= documents.end; ++document) {
    const int64_t boundary = first_sequence_of(document);
    if (boundary < previous || boundary > sequences_ || (document == 0 && boundary != 0) ||
        (document == documents_ && boundary != sequences_)) {
      refuse("{}.idx: document boundary {} is {}; they must rise from 0 to {}", prefix_, document, boundary,
             sequences_);
    }
    previous = boundary;
  }
  const Range sequences{first_sequence_of(documents.begin), first_sequence_of(documents.end)};
  int64_t end = sequences.begin == 0 ? 0 : bytes_of_sequence(sequences.begin - 1).end;
  for (int64_t sequence = sequences.begin; sequence < sequences.end; ++sequence) {
    const Range bytes = bytes_of_sequence(sequence);
    if (bytes.begin != end || bytes.begin < 0 || bytes.end < bytes.begin) {
      refuse("{}.idx: sequence {} has a negative length, or does not follow the one before", prefix_,
             sequence);
    }
    end = bytes.end;
    if (end > std::ssize(tokens_.bytes())) {
      refuse(
          "{}.bin: its {} bytes end inside sequence {} of {}; it is cut short, or belongs to another index",
          prefix_, tokens_.bytes().size(), sequence, sequences_);
    }
  }
}

int64_t IndexedDataset::start_of(int64_t document) const {
  int64_t sequence = 0, byte = -1;
  index_.copy(kArraysAt + 12 * sequences_ + 8 * document, 8, &sequence);
  if (sequence == sequences_) return total_tokens_;
  if (Range{0, sequences_}.contains(sequence))
    index_.copy(kArraysAt + 4 * sequences_ + 8 * sequence, 8, &byte);
  if (byte < 0 || byte > total_tokens_ * token_bytes_)
    refuse("{}.idx is damaged, or has changed while it was in use", prefix_);
  return byte / token_bytes_;
}

void IndexedDataset::read(Range tokens, int64_t vocabulary_size, std::vector<int32_t>& ids) const {
  if (tokens.size() <= 0) return;
  with_token_type(type_, [&](auto token) {
    std::vector<decltype(token)> stored(tokens.size());
    tokens_.copy(tokens.begin * token_bytes_, tokens.size() * token_bytes_, stored.data());
    for (int64_t position = tokens.begin; position < tokens.end; ++position) {
      const auto id = int64_t{stored[position - tokens.begin]};
      if (id < 0 || id >= vocabulary_size) refuse_id(position, id, vocabulary_size);
      ids.push_back(static_cast<int32_t>(id));
    }
  });
}

TokenSurveyor IndexedDataset::survey(Range documents) const {
  constexpr int64_t kTokensAtOnce = 1 << 16;
  check_index(documents);
  int64_t next = start_of(documents.begin);
  TokenSurveyor surveyor(documents.begin, next);
  std::vector<int32_t> ids;
  for (int64_t document = documents.begin; document < documents.end; ++document) {
    for (const int64_t end = start_of(document + 1); next < end; next += std::ssize(ids)) {
      ids.clear();
      read(block_at(next, kTokensAtOnce, end), std::numeric_limits<int32_t>::max(), ids);
      surveyor.append(ids);
    }
    surveyor.end_document();
  }
  return surveyor;
}

void IndexedDataset::require_no_more_tokens() const {
  if (std::ssize(tokens_.bytes()) == total_tokens_ * token_bytes_) return;
  refuse(
      "{}.bin has {} bytes, and its index lists {}, so the two do not belong together; tokenize the text "
      "again",
      prefix_, tokens_.bytes().size(), total_tokens_ * token_bytes_);
}

void IndexedDataset::refuse_id(int64_t position, int64_t id, int64_t vocabulary_size) const {
  refuse(
      "{}.bin: token {} has the id {}, outside the vocabulary of {}; name the tokenizer that made the file "
      "in model.tokenizer",
      prefix_, position, id, vocabulary_size);
}

IndexedDatasetWriter::IndexedDatasetWriter(std::string prefix, int64_t vocabulary_size, Readers readers)
    : prefix_(std::move(prefix)),
      narrow_(vocabulary_size < kLeastWideVocabulary),
      readers_(readers),
      file_(prefix_ + ".bin", readers) {}

void IndexedDatasetWriter::append(std::span<const int32_t> ids) {
  surveyor_.append(ids);
  if (narrow_) {
    store_narrowed(unwritten_, ids);
  } else {
    unwritten_ += bytes_of(ids);
  }
  tokens_ += std::ssize(ids);
  if (unwritten_.size() >= kWriteSize) flush();
}

// A sequence's length is 32-bit, so a longer document takes several sequences.
void IndexedDatasetWriter::end_document() {
  if (document_start_ == tokens_) return;
  surveyor_.end_document();
  while (document_start_ < tokens_) {
    lengths_.push_back(static_cast<int32_t>(
        std::min<int64_t>(tokens_ - document_start_, std::numeric_limits<int32_t>::max())));
    document_start_ += lengths_.back();
  }
  boundaries_.push_back(std::ssize(lengths_));
}

void IndexedDatasetWriter::flush() {
  file_.append(unwritten_);
  unwritten_.clear();
}

std::string IndexedDatasetWriter::index_bytes() const {
  std::string index(kMagic);
  store<uint64_t>(index, 1);
  store<uint8_t>(index, narrow_ ? kUint16 : kInt32);
  store<uint64_t>(index, lengths_.size());
  store<uint64_t>(index, boundaries_.size());
  index += bytes_of<int32_t>(lengths_);
  int64_t offset = 0;
  for (const int64_t length : lengths_) {
    store(index, offset);
    offset += length * (narrow_ ? 2 : 4);
  }
  index += bytes_of<int64_t>(boundaries_);
  return index;
}

void IndexedDatasetWriter::finish(CorpusLabel label, const std::function<void()>& before_publishing) {
  end_document();
  flush();
  label.survey = surveyor_.result();
  StagedFile index(prefix_ + ".idx", readers_), unstamped(CorpusLabel::path_of(prefix_), readers_);
  index.append(index_bytes());
  unstamped.append(label.text());
  const std::array files{&unstamped, &file_, &index};
  for (const StagedFile* file : files) file->sync();  // a full disk may show only now
  before_publishing();
  for (const StagedFile* file : files) file->publish();

  // Renaming a file changes its stamp, so the label can get the stamp only afterwards.
  label.stamp = lasting_stamp_of({prefix_ + ".bin", prefix_ + ".idx"});
  if (!label.stamp) return;
  try {
    StagedFile stamped(CorpusLabel::path_of(prefix_), readers_);
    stamped.append(label.text());
    stamped.publish();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the first run then reads the tokens
  }
}

}  // namespace braid
