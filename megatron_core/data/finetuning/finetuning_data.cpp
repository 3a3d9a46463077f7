#include "megatron_core/data/finetuning/finetuning_data.h"

#include "megatron_core/data/finetuning/example_dataset.h"
#include "megatron_core/data/finetuning/example_reader.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"

namespace braid {
namespace {

// An example on one line, without its middle if it is long.
std::string describe_example(const ScoredTokens& tokens, const Tokenizer& tokenizer) {
  constexpr size_t kLongest = 1200;
  std::string text = marked_text(tokens, tokenizer);
  if (text.size() > kLongest) text.replace(kLongest / 2, text.size() - kLongest, " ... ");
  return replace_all(take_characters(text, true), "\n", "\\n");
}

struct Loader {
  std::shared_ptr<ExampleDataset> load(const ExampleReader& reader, const std::vector<std::string>& sources,
                                       std::optional<RandomKey> shuffle) {
    auto dataset = std::make_shared<ExampleDataset>(shuffle);
    if (sources.empty()) return dataset;
    reader.read(sources, [&](const Example& example) {
      if (example.question) questions.push_back(*example.question);
      for (const ScoredTokens& segment : example.segments)
        dataset->add(segment.ids, segment.labels, &segment == example.segments.data());
      if (example.segments.empty() || !tasks.insert(example.task).second) return;
      context.console.line("example, scored in [[ ]]: " +
                           describe_example(example.segments.front(), context.tokenizer));
      if (reads_pairs)
        context.console.line("its rejected answer:      " +
                             describe_example(example.segments.back(), context.tokenizer));
    });
    return dataset;
  }

  const DataContext& context;
  bool reads_pairs;
  // The tasks and the questions of all files that have been loaded so far.
  std::set<std::string> tasks;
  std::vector<Question> questions;
};

}  // namespace

RunData load_finetuning_data(const FinetuningDataConfig& config, const VirtualPrompts& prompts,
                             const DataContext& context) {
  const ExampleReader training(config, prompts, context, DataSplit::Training);
  const ExampleReader validation(config, prompts, context, DataSplit::Validation);
  Loader loader{context, config.reads_pairs};
  std::vector<DataSource> sources;
  const auto add_source = [&](const std::vector<std::string>& names, double weight) {
    const auto dataset =
        loader.load(training, names,
                    config.shuffle ? std::optional(context.shuffle_key(std::ssize(sources))) : std::nullopt);
    if (config.packed) dataset->pack(config.training.max_length.value_or(0));
    sources.push_back({join(names, ", "), weight, dataset});
  };
  if (config.weights.empty()) add_source(training.sources(), 1);
  for (size_t i = 0; i < config.weights.size(); ++i) add_source({training.sources()[i]}, config.weights[i]);
  std::set<std::string> tasks = loader.tasks;
  RunData data(std::move(sources), loader.load(validation, validation.sources(), std::nullopt));
  data.tasks = std::move(tasks);
  data.questions = std::move(loader.questions);
  return data;
}

}  // namespace braid
