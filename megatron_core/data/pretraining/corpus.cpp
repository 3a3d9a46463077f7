#include "megatron_core/data/pretraining/corpus.h"

#include <algorithm>

#include "megatron_core/data/pretraining/preprocess.h"
#include "megatron_core/data/records/record_file.h"
#include "megatron_core/io/file_contents.h"
#include "megatron_core/io/json.h"

namespace braid {
namespace {

// The version is hashed into every cache name. Raise it when the same input would be tokenized differently.
constexpr int64_t kCacheVersion = 4;

std::string cached_prefix(const SourceFiles& files, const PreprocessJob& job, const DataContext& context) {
  Hash hash = Hash{context.tokenizer.fingerprint()}.then(kCacheVersion).then(job.json_key);
  hash = hash.then(job.append_eod ? 1 : 0).then(static_cast<int64_t>(job.bad_records));
  for (const SourceFile& file : files)
    hash = hash.then(extension_of(file.path)).then(static_cast<int64_t>(file.contents));
  return cache_entry(context.cache(), "corpus", hash);
}

std::optional<std::string> indexed_prefix(const std::string& source) {
  const bool names_one_file = source.ends_with(".bin") || source.ends_with(".idx");
  for (const std::string& prefix : {source, source.substr(0, source.size() - (names_one_file ? 4 : 0))}) {
    if (IndexedDataset::exists(prefix)) return prefix;
    const bool has_half = path_exists(prefix + ".bin") || path_exists(prefix + ".idx");
    if (has_half && !path_exists(prefix))
      refuse("{0}.bin and {0}.idx go together, and one is missing", prefix);
  }
  return std::nullopt;
}

struct SurveyedTokens {
  SurveyedTokens(const std::string& from, const DataContext& context)
      : prefix(from), tokens(std::make_shared<IndexedDataset>(from)), label(CorpusLabel::read(from)) {
    const std::vector<std::string> pair{prefix + ".bin", prefix + ".idx"};
    const auto read_all = [&] { return survey_as_json(tokens->survey(context.console)); };
    survey = label && label->stamp == stamp_of(pair)
                 ? label->survey
                 : parse_survey(remembered(context.cache(), "survey", pair, read_all));
    if (label && label->survey.hash != survey.hash) label.reset();
  }

  std::string prefix;
  std::shared_ptr<const IndexedDataset> tokens;
  std::optional<CorpusLabel> label;  // only if it is of these tokens
  TokenSurvey survey;
};

// Nothing if the cache lacks the entry, or the entry is damaged.
std::optional<SurveyedTokens> cached_tokens(const std::string& prefix, const DataContext& context) {
  try {
    const SurveyedTokens cached(prefix, context);
    return cached.label ? std::optional(cached) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

constexpr std::string_view kNameTokenizer =
    "Name the tokenizer that made the file in model.tokenizer, or tokenize the text again with braid "
    "preprocess";

void require_same_tokenizer(const SurveyedTokens& file, const Tokenizer& tokenizer) {
  if (!file.label || !file.label->tokenizer || file.label->tokenizer->fits(tokenizer)) return;
  refuse("{}.bin was made with {}, and this run has {}, whose tokens differ. {}", file.prefix,
         file.label->tokenizer->name, tokenizer.parts().name, kNameTokenizer);
}

void require_known_ids(const SurveyedTokens& file, const CorpusOptions& options, const Tokenizer& tokenizer) {
  if (file.survey.largest_id >= tokenizer.vocabulary_size() &&
      (options.append_eod || options.marks_documents)) {
    refuse(
        "{}.bin has the id {}, and {} has {} tokens, so it is not known which id ends a document. {}. For "
        "ids that no tokenizer made, set model.data.append_eod=false, without reset_attention_mask, "
        "reset_position_ids and eod_mask_loss",
        file.prefix, file.survey.largest_id, tokenizer.parts().name, tokenizer.vocabulary_size(),
        kNameTokenizer);
  }
}

// A lone document has no neighbour to be kept apart from.
void require_document_ends(const SurveyedTokens& file, const CorpusOptions& options,
                           const Tokenizer& tokenizer) {
  if (file.tokens->documents() < 2 || (!options.append_eod && !options.marks_documents)) return;
  const int64_t found = file.survey.usual_last_id;
  const int32_t wanted = tokenizer.end_of_document();
  // Another tool may have packed texts into documents of one length, with their end tokens inside.
  const bool may_be_packed = !file.label && !options.append_eod && found < 0;
  if (found == wanted || may_be_packed) return;
  const std::string way_around =
      options.marks_documents
          ? "model.data.append_eod, reset_attention_mask, reset_position_ids and eod_mask_loss to false"
          : "model.data.append_eod=false";
  if (file.label ? !file.label->append_eod : found < 0) {
    refuse(
        "{}.bin was made without --append-eod, so nothing separates its documents. Tokenize the text again "
        "with that option, or to join the documents as they are, set {}",
        file.prefix, way_around);
  }
  refuse(
      "the documents of {}.bin end with the id {}, and {} ends a document with {}, so the file was made with "
      "another tokenizer, or without --append-eod. {}. To join the documents as they are, set {}",
      file.prefix, found, tokenizer.parts().name, wanted, kNameTokenizer, way_around);
}

Corpus open_indexed(const std::string& prefix, const std::string& source, const CorpusOptions& options,
                    const DataContext& context) {
  const SurveyedTokens file(prefix, context);
  Corpus corpus{file.tokens, file.survey.hash};
  const bool has_tokenizer = context.tokenizer.parts().vocabulary != nullptr;
  if (has_tokenizer) require_same_tokenizer(file, context.tokenizer);
  if (context.known_sources.contains(source)) return corpus;
  file.tokens->require_no_more_tokens();
  if (file.survey.largest_id >= context.vocabulary_size)
    file.tokens->refuse_id(file.survey.largest_at, file.survey.largest_id, context.vocabulary_size);
  if (!has_tokenizer) return corpus;
  require_known_ids(file, options, context.tokenizer);
  require_document_ends(file, options, context.tokenizer);
  return corpus;
}

}  // namespace

Corpus open_corpus(const std::string& source, DataSplit split, const CorpusOptions& options,
                   const DataContext& context) {
  if (const auto prefix = indexed_prefix(source)) return open_indexed(*prefix, source, options, context);
  return open_raw_text(source, source_files({source}, split, context.cache(), context.console), options,
                       context);
}

Corpus open_raw_text(const std::string& name, const SourceFiles& files, const CorpusOptions& options,
                     const DataContext& context) {
  PreprocessJob job{.files = paths_of(files),
                    .json_key = options.json_key,
                    .append_eod = options.append_eod,
                    .workers = context.workers,
                    .bad_records = context.bad_records,
                    .readers = Readers::Owner,
                    .before_publishing = [&] { require_untouched(files); }};
  job.prefix = cached_prefix(files, job, context);
  std::optional<SurveyedTokens> cached = cached_tokens(job.prefix, context);
  if (!cached) {
    make_folders(context.cache());
    const PreprocessResult result = preprocess(job, context.tokenizer, context.console);
    context.console.line(fmt::format("tokenized {}: {}", name, result.describe()));
    cached.emplace(job.prefix, context);
  }
  const auto has_records = [&](const std::string& path) { return holds_records(path, job.json_key); };
  return {cached->tokens, cached->survey.hash, std::ranges::none_of(job.files, has_records), files};
}

}  // namespace braid
