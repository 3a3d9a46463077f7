// A source of pretraining data as tokens, whether it came tokenized or as raw text.
#pragma once

#include <optional>

#include "megatron_core/data/pretraining/indexed_dataset.h"
#include "megatron_core/data/run_data.h"

namespace braid {

struct Corpus {
  std::shared_ptr<const IndexedDataset> tokens;
  bool is_plain_text = false;
};

struct RawTextOptions {
  std::string json_key;
  bool append_eod = true;
};

// Raw text is tokenized into the cache, under a name made from the options, the tokenizer, and each file's
// path, size and time of change.
Corpus open_corpus(const std::string& source, const RawTextOptions& options, const DataContext& context);

}  // namespace braid
