#include "megatron_core/data/finetuning/finetuning_data.h"

#include <filesystem>

#include "megatron_core/config/yaml.h"
#include "megatron_core/data/finetuning/example_cache.h"
#include "megatron_core/data/finetuning/example_reader.h"
#include "megatron_core/io/file.h"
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

// Every setting that could bear on the examples. Raise the version when the same records would be tokenized
// differently.
Hash hash_of_settings(FinetuningDataConfig config, const VirtualPrompts& prompts,
                      const DataContext& context) {
  constexpr int64_t kExampleCacheVersion = 1;
  config::Schema schema;
  config.declare(config::Section(schema), [] { return false; });
  std::vector<TaskTemplate> tasks;
  tasks.reserve(prompts.tasks.size());
  for (const Task& task : prompts.tasks) tasks.push_back(task.settings());
  config::Section(schema).records("tasks", tasks, "");
  Hash hash = Hash{context.tokenizer.fingerprint()}
                  .then(kExampleCacheVersion)
                  .then(config::emit_yaml(schema.write()));
  for (const auto& [name, text] : context.tokenizer.parts().template_files) hash = hash.then(name).then(text);
  return hash.then(prompts.leading)
      .then(context.vocabulary_size)
      .then(config.model_length)
      .then(config.reads_pairs ? 1 : 0);
}

class Loader {
 public:
  Loader(const FinetuningDataConfig& config, const VirtualPrompts& prompts, const DataContext& context)
      : context_(context),
        reads_pairs_(config.reads_pairs),
        settings_(hash_of_settings(config, prompts, context)) {}

  TokenizedExamples load(const ExampleReader& reader, const std::vector<std::string>& sources) {
    if (sources.empty()) return {};
    const std::optional<std::string> path = cache_path(reader, sources);
    if (const auto cached = path ? read_cached_examples(*path) : std::nullopt) {
      for (const std::string& line : cached->lines) context_.console.line(line);
      tasks = cached->tasks;
      return cached->examples;
    }
    CachedExamples made;
    context_.console.record_in(&made.lines);
    const std::shared_ptr<void> recording(nullptr,
                                          [&](void* /*nothing*/) { context_.console.record_in(nullptr); });
    made.examples = tokenize(reader, sources);
    made.tasks = tasks;
    context_.console.record_in(nullptr);
    if (path) keep(*path, made);
    return made.examples;
  }

  // The tasks and the questions of all files that have been loaded so far.
  std::set<std::string> tasks;
  std::vector<Question> questions;

 private:
  // Small files are tokenized sooner than a cache would repay.
  std::optional<std::string> cache_path(const ExampleReader& reader,
                                        const std::vector<std::string>& sources) {
    constexpr uintmax_t kLeastBytes = 1 << 20;
    settings_ = settings_.then(join(sources, "\n"));  // it differs for each call, and so for each split
    const std::vector<std::string> files = reader.files_of(sources);
    uintmax_t bytes = 0;
    for (const std::string& file : files) {
      if (!std::filesystem::is_regular_file(file)) return std::nullopt;
      bytes += std::filesystem::file_size(file);
    }
    settings_ = with_file_stamps(settings_, files);
    if (bytes < kLeastBytes || reader.makes_questions()) return std::nullopt;
    return fmt::format("{}/examples-{:016x}", context_.cache(), settings_.bits);
  }

  void keep(const std::string& path, const CachedExamples& made) const {
    try {
      make_folders(context_.cache());
      remove_abandoned_files(context_.cache());
      write_cached_examples(path, made);
      context_.console.line("tokenized into " + path);
    } catch (const std::exception& error) {
      context_.console.line(fmt::format("note: the examples are not cached: {}", error.what()));
    }
  }

  TokenizedExamples tokenize(const ExampleReader& reader, const std::vector<std::string>& sources) {
    ExampleCollector collected;
    reader.read(sources, [&](const Example& example) {
      if (example.question) questions.push_back(*example.question);
      for (const ScoredTokens& segment : example.segments)
        collected.add(segment.ids, segment.labels, &segment == example.segments.data());
      if (example.segments.empty() || !tasks.insert(example.task).second) return;
      context_.console.line("example, scored in [[ ]]: " +
                            describe_example(example.segments.front(), context_.tokenizer));
      if (reads_pairs_)
        context_.console.line("its rejected answer:      " +
                              describe_example(example.segments.back(), context_.tokenizer));
    });
    return std::move(collected).finish();
  }

  const DataContext& context_;
  bool reads_pairs_;
  Hash settings_;
};

}  // namespace

RunData load_finetuning_data(const FinetuningDataConfig& config, const VirtualPrompts& prompts,
                             const DataContext& context) {
  const ExampleReader training(config, prompts, context, DataSplit::Training);
  const ExampleReader validation(config, prompts, context, DataSplit::Validation);
  Loader loader(config, prompts, context);
  std::vector<DataSource> sources;
  SampleLengths lengths;
  const auto add_source = [&](const std::vector<std::string>& names, double weight) {
    const auto reordered = [examples = loader.load(training, names), key = context.shuffle_key(),
                            shuffles = config.shuffle,
                            length = config.packed ? config.usual_length() : 0](int64_t order) {
      return std::make_shared<ExampleDataset>(
          examples, shuffles ? std::optional(key.derive(order)) : std::nullopt, length);
    };
    const auto dataset = reordered(std::ssize(sources));
    dataset->add_lengths_to(lengths);
    sources.push_back({join(names, ", "), weight, dataset, reordered});
  };
  if (config.weights.empty()) add_source(training.sources(), 1);
  for (size_t i = 0; i < config.weights.size(); ++i) add_source({training.sources()[i]}, config.weights[i]);
  std::set<std::string> tasks = loader.tasks;
  const auto held_out =
      std::make_shared<ExampleDataset>(loader.load(validation, validation.sources()), std::nullopt);
  held_out->add_lengths_to(lengths);
  RunData data(std::move(sources), held_out);
  data.lengths = std::move(lengths);
  data.tasks = std::move(tasks);
  data.questions = std::move(loader.questions);
  return data;
}

}  // namespace braid
