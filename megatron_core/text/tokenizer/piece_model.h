// The contents of a SentencePiece model's file, and the tokenizer.json that gives the same ids.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "megatron_core/io/json_fwd.h"

namespace braid {

// The enums have the numbers of sentencepiece_model.proto.
struct PieceModel {
  enum class Algorithm { Unigram = 1, Bpe, Word, Character };
  enum class Kind { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };
  struct Entry {
    std::string text;
    float score = 0;
    Kind kind = Kind::Normal;
  };

  // `bytes` must be a model that the SentencePiece library has accepted. Refuses a model that no
  // tokenizer.json can stand for.
  explicit PieceModel(std::string_view bytes);

  // The file has no added tokens and no post-processor. `is_legacy` is as in TokenizerParts.
  Json as_tokenizer_json(bool is_legacy) const;

  std::vector<Entry> pieces;
  Algorithm algorithm = Algorithm::Unigram;
  bool has_byte_fallback = false;
  std::string character_map;  // the normalizer's rules, as a compiled trie
  bool adds_space = true;     // before each text
  bool removes_extra_spaces = true;
};

}  // namespace braid
