// PREFIX.braid.json, the label that braid puts beside a .bin and .idx that it writes. Megatron's format has
// no place for a hash of the tokens, or for the tokenizer that made them.
#pragma once

#include <optional>

#include "megatron_core/data/pretraining/token_survey.h"
#include "megatron_core/text/tokenizer/tokenizer.h"

namespace braid {

// A tokenizer by what it does, since one tokenizer is stored in files of many forms.
struct TokenizerMark {
  std::string name;
  int64_t vocabulary_size = 0;
  std::string hash;  // of each token's bytes, and of the ids of one text, which show merges and normalizers

  static TokenizerMark of(const Tokenizer& tokenizer);
  // A tokenizer with further tokens after those of the mark fits it too.
  bool fits(const Tokenizer& tokenizer) const;
};

struct CorpusLabel {
  TokenSurvey survey;
  std::optional<TokenizerMark> tokenizer;  // none for ids that were written without one
  bool append_eod = true;
  std::optional<uint64_t> stamp;  // of the .bin and .idx as they were written; see file_contents.h

  static std::string path_of(const std::string& prefix) { return prefix + ".braid.json"; }
  // Nothing if the prefix has no label. The label may be of other tokens than those that lie beside it now.
  static std::optional<CorpusLabel> read(const std::string& prefix);
  std::string text() const;
};

}  // namespace braid
