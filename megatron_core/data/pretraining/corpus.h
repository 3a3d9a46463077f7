// A source of pretraining data as tokens, whether it came tokenized or as raw text.
#pragma once

#include "megatron_core/data/pretraining/indexed_dataset.h"
#include "megatron_core/data/run_data.h"
#include "megatron_core/data/source_files.h"

namespace braid {

struct Corpus {
  std::shared_ptr<const IndexedDataset> tokens;
  uint64_t hash = 0;  // of all the tokens and documents
  bool is_plain_text = false;
  SourceFiles files;  // none for a .bin file
};

struct CorpusOptions {
  std::string json_key;
  bool append_eod = true;
  bool marks_documents = false;  // whether samples depend on where the end-of-document token stands
};

// Refuses a .bin file that is not what the run's tokenizer and the options would have made.
Corpus open_corpus(const std::string& source, DataSplit split, const CorpusOptions& options,
                   const DataContext& context);
// Raw text is tokenized into the cache, under a name made from the options, the tokenizer and the files'
// contents.
Corpus open_raw_text(const std::string& name, const SourceFiles& files, const CorpusOptions& options,
                     const DataContext& context);

}  // namespace braid
