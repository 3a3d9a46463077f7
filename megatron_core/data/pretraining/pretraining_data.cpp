#include "megatron_core/data/pretraining/pretraining_data.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "megatron_core/data/blend.h"
#include "megatron_core/data/pretraining/corpus.h"
#include "megatron_core/data/pretraining/token_windows.h"
#include "megatron_core/support/text.h"

namespace braid {

using config::OnResume;

namespace {

using config::conflict;

struct WeightedName {
  std::optional<double> weight;
  std::string name;
};

std::vector<WeightedName> parse_sources(const std::vector<std::string>& items) {
  if (items.empty())
    conflict({"model.data.data_prefix"},
             "there is no data: name a text file, a folder or a .bin/.idx prefix, or for fine-tuning set "
             "model.data.train_ds.file_names");
  std::vector<WeightedName> sources;
  const bool weighted = items.size() > 1 && parse_number(items.front());
  for (size_t at = 0; at < items.size(); ++at) {
    const auto weight = weighted ? parse_number(items[at++]) : std::nullopt;
    if (weighted && (!weight || *weight <= 0 || at == items.size())) {
      conflict({"model.data.data_prefix"},
               "a blend is written [weight, source, weight, source, ...], with weights above 0, and '{}' "
               "does not fit",
               items[at - 1]);
    }
    sources.push_back({weight, items[at]});
  }
  return sources;
}

// Where training ends and where validation ends, as fractions of the corpus.
std::array<double, 2> parse_splits(const std::vector<std::string>& items) {
  std::vector<double> shares;
  for (const std::string& item : split(join(items, ","), ','))
    shares.push_back(parse_number(item).value_or(-1));
  if (shares.size() > 3 || shares[0] == 0 || std::ranges::min(shares) < 0) {
    conflict({"model.data.splits_string"},
             "write the shares of training, validation and test, as in 90,10,0");
  }
  shares.resize(3);
  const double total = shares[0] + shares[1] + shares[2];
  return {shares[0] / total, (shares[0] + shares[1]) / total};
}

CorpusSplit split_corpus(const Corpus& corpus, double from, double to) {
  const IndexedDataset& tokens = *corpus.tokens;
  const auto part_of = [&](int64_t whole) {
    const auto at = [&](double fraction) { return std::llround(fraction * static_cast<double>(whole)); };
    return Range{at(from), at(to)};
  };
  if (corpus.is_plain_text)
    return {corpus.tokens, {0, tokens.documents()}, part_of(tokens.start_of(tokens.documents()))};
  const Range documents = part_of(tokens.documents());
  return {corpus.tokens, documents, {tokens.start_of(documents.begin), tokens.start_of(documents.end)}};
}

WindowOptions window_options(const PretrainingDataConfig& config, const DataContext& context) {
  const bool marks_documents =
      config.reset_attention_mask || config.reset_position_ids || config.eod_mask_loss;
  return {.length = context.sequence_length,
          .vocabulary_size = context.vocabulary_size,
          .end_of_document = marks_documents ? context.tokenizer.end_of_document() : -1,
          .shuffle_documents = config.shuffle_documents,
          .reset_attention_mask = config.reset_attention_mask,
          .reset_position_ids = config.reset_position_ids,
          .eod_mask_loss = config.eod_mask_loss};
}

Corpus open_source(const std::string& name, const PretrainingDataConfig& config, const DataContext& context) {
  return open_corpus(name,
                     {.json_key = config.json_key,
                      .append_eod = config.append_eod,
                      .cache_folder = config.index_mapping_dir},
                     context);
}

}  // namespace

void PretrainingDataConfig::declare(const config::Section& keys) {
  const config::Section data = keys.on_resume(OnResume::SameSamples);
  data.key("data_prefix", data_prefix,
           "A file of text or records, a folder, a glob or a .bin/.idx prefix; or [weight, source, weight, "
           "source, ...].")
      .names_files();
  data.key("json_key", json_key, "The field that holds a record's text.");
  data.key("append_eod", append_eod, "Put the end-of-document token after each text file and each record.");
  data.key("index_mapping_dir", index_mapping_dir,
           "Where raw text is tokenized to, once. Default: ~/.cache/braid/data.")
      .on_resume(OnResume::Free)
      .names_files();
  data.key("splits_string", splits_string, "The shares of training, validation and (unused) test data.")
      .noted_at_default();
  data.key("shuffle_documents", shuffle_documents,
           "Join the documents in a new order in each epoch. Samples are shuffled either way.");
  data.key("reset_attention_mask", reset_attention_mask, "Stop attention at the end of each document.");
  data.key("reset_position_ids", reset_position_ids, "Count positions from 0 in each document.");
  data.key("eod_mask_loss", eod_mask_loss,
           "Do not score positions whose input is the end-of-document token.");
}

void PretrainingDataConfig::check() const {
  parse_sources(data_prefix);
  parse_splits(splits_string);
}

RunData load_pretraining_data(const PretrainingDataConfig& config, const DataContext& context) {
  const auto [training_end, validation_end] = parse_splits(config.splits_string);
  const WindowOptions options = window_options(config, context);
  std::vector<DataSource> sources;
  std::vector<DatasetPointer> validation_sets;
  for (const auto& [weight, name] : parse_sources(config.data_prefix)) {
    const Corpus corpus = open_source(name, config, context);
    const CorpusSplit training_split = split_corpus(corpus, 0, training_end);

    const auto training =
        std::make_shared<TokenWindows>(training_split, options, context.shuffle_key(std::ssize(sources)));
    const auto validation = std::make_shared<TokenWindows>(split_corpus(corpus, training_end, validation_end),
                                                           options, std::nullopt);
    if (training->size() == 0) {
      conflict({"model.data.data_prefix", "model.data.splits_string", "model.encoder_seq_length"},
               "{} has {} tokens to train on, and one sample takes {}", name, training_split.tokens.size(),
               options.length + 1);
    }
    if (validation->size() == 0 && validation_end > training_end) {
      context.console.line(
          fmt::format("note: {} is too small for its validation share to hold anything", name));
    }
    sources.push_back({name, weight.value_or(static_cast<double>(training->size())), training});
    validation_sets.push_back(validation);
  }
  RunData data(std::move(sources), mix(validation_sets));
  data.uniform_length = options.length;
  return data;
}

std::vector<DataSource> windows_in_order(const PretrainingDataConfig& config, const DataContext& context,
                                         DataSplit split) {
  const auto [training_end, validation_end] = parse_splits(config.splits_string);
  std::vector<DataSource> sources;
  for (const auto& [weight, name] : parse_sources(config.data_prefix)) {
    const Corpus corpus = open_source(name, config, context);
    const CorpusSplit part = split == DataSplit::Training
                                 ? split_corpus(corpus, 0, training_end)
                                 : split_corpus(corpus, training_end, validation_end);
    sources.push_back({name, weight.value_or(1),
                       std::make_shared<TokenWindows>(part, window_options(config, context), std::nullopt)});
  }
  return sources;
}

}  // namespace braid
