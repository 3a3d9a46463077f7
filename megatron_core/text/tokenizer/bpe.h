// Byte-pair encoding of one word, in time n log n.
#pragma once

#include <array>
#include <unordered_map>

#include "megatron_core/text/tokenizer/vocabulary.h"

namespace braid {

inline constexpr int32_t kTokenIdLimit = 1 << 24;  // every id is below it

struct BpeOptions {
  bool byte_level = false;     // a word starts as bytes, spelled as in GPT-2; otherwise as characters
  bool byte_fallback = false;  // an unknown character becomes <0xNN> tokens
  bool whole_words = false;    // a word that is a token is taken without merging
  bool fuse_unknown = false;
  std::optional<std::string> unknown;  // the unknown token; if unset, an unknown character is dropped
};

// Tokens are given as the tokenizer's files spell them.
class Bpe {
 public:
  Bpe(std::unordered_map<std::string, int32_t> tokens, const BpeOptions& options);
  // Add the merges in order of priority, highest first.
  void add_merge(const std::string& left, const std::string& right);

  int64_t size() const { return std::ssize(spellings_); }
  std::optional<int32_t> id_of(const std::string& token) const {
    return find(token) == kNone ? std::nullopt : std::optional(find(token));
  }
  std::string bytes_of(int32_t id) const;
  void encode(std::string_view word, std::vector<int32_t>& ids) const;

 private:
  static constexpr int32_t kNone = -1;

  struct Merge {
    int32_t rank, result;
  };

  int32_t find(const std::string& token) const;
  const Merge* find_merge(int32_t left, int32_t right) const;
  void append_symbols(std::string_view word, std::vector<int32_t>& ids) const;
  void merge(std::vector<int32_t>& ids, size_t first) const;

  BpeOptions options_;
  std::unordered_map<std::string, int32_t> tokens_;
  std::vector<std::string> spellings_;
  std::array<int32_t, 256> byte_ids_{};
  int32_t unknown_ = kNone;
  std::unordered_map<uint64_t, Merge> merges_;
  int32_t next_rank_ = 0;
};

}  // namespace braid
