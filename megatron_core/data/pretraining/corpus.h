// A source of pretraining data as tokens, whether it came tokenized or as raw text.
#pragma once

#include "megatron_core/data/pretraining/shards.h"
#include "megatron_core/data/run_data.h"
#include "megatron_core/data/source_files.h"

namespace braid {

struct Corpus {
  std::shared_ptr<const Shards> tokens;
  uint64_t hash = 0;  // of all the tokens and documents
  bool is_plain_text = false;
  SourceFiles files;  // for a shard, its .bin file, with the hash of its tokens as the contents
};

struct CorpusOptions {
  std::string json_key;
  bool append_eod = true;
  bool marks_documents = false;  // whether samples depend on where the end-of-document token stands
};

// Refuses a .bin file that is not what the run's tokenizer and the options would have made.
Corpus open_corpus(const std::string& source, DataSplit split, const CorpusOptions& options,
                   const DataContext& context);
// The corpus of some of the `files` of one that is open.
Corpus open_part(const std::string& name, const SourceFiles& files, const CorpusOptions& options,
                 const DataContext& context);

}  // namespace braid
