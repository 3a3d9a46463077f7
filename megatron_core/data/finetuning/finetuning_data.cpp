#include "megatron_core/data/finetuning/finetuning_data.h"

#include <algorithm>

#include "megatron_core/data/file_progress.h"
#include "megatron_core/data/files.h"
#include "megatron_core/data/finetuning/example_dataset.h"
#include "megatron_core/data/finetuning/example_encoder.h"
#include "megatron_core/support/ordered_workers.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"

namespace braid {

using config::OnResume;

namespace {

using config::conflict;

ExampleFormat format_of(const ExampleFilesConfig& files, const std::string& path) {
  ExampleFormat format{.min_length = files.min_length.value_or(1),
                       .max_length = files.max_length.value_or(0),
                       .add_bos = files.add_bos,
                       .add_eos = files.add_eos.value_or(true),
                       .truncates_left = files.truncation_side == ExampleFilesConfig::Side::Left};
  try {
    format.fragments = parse_prompt_template(
        files.prompt_template.value_or(fmt::format("{{input}} {{{}}}", files.label_key.value_or("output"))));
  } catch (const InputError& error) {
    conflict({path + ".prompt_template"}, "{}", error.what());
  }
  if (files.label_key && *files.label_key != format.fragments.back().field) {
    conflict({path + ".prompt_template", path + ".label_key"},
             "the template must end with the label's field");
  }
  for (const std::string& name :
       files.truncation_field ? split(*files.truncation_field, ',') : std::vector<std::string>()) {
    format.truncation_fields.emplace_back(trim(name));
    if (trim(name).empty() ||
        std::ranges::count(format.fragments, trim(name), &TemplateFragment::field) == 0) {
      conflict({path + ".prompt_template", path + ".truncation_field"},
               "the template has no field '{}' to truncate", name);
    }
  }
  return format;
}

// An example's text on one line, with the scored tokens between [[ and ]], and <v> for each virtual token.
std::string describe_example(const ScoredTokens& tokens, const Tokenizer& tokenizer) {
  constexpr size_t kLongest = 1200;
  std::string text;
  bool scored = false;
  for (size_t i = 0; i < tokens.ids.size(); ++i) {
    if (scored != (i > 0 && tokens.labels[i] != kUnscored))
      text += std::exchange(scored, !scored) ? "]]" : "[[";
    if (tokens.ids[i] < 0) {
      text += "<v>";
      continue;
    }
    const std::string bytes = tokenizer.bytes_of(tokens.ids[i]);
    text += bytes.empty() ? fmt::format("<{}>", tokens.ids[i]) : bytes;
  }
  if (scored) text += "]]";
  if (text.size() > kLongest) text.replace(kLongest / 2, text.size() - kLongest, " ... ");
  return replace_all(take_characters(text, true), "\n", "\\n");
}

class Loader {
 public:
  Loader(const FinetuningDataConfig& config, const VirtualPrompts& prompts, const DataContext& context)
      : config_(config), prompts_(prompts), context_(context) {}

  std::shared_ptr<ExampleDataset> load(const std::vector<std::string>& sources, ExampleFormat format,
                                       std::optional<RandomKey> shuffle) {
    auto dataset = std::make_shared<ExampleDataset>(shuffle);
    if (sources.empty()) return dataset;
    format.chat_template = config_.chat_template;
    format.prompts = prompts_;
    format.vocabulary_size = context_.vocabulary_size;
    format.answer_only = config_.answer_only_loss;
    const ExampleEncoder encoder(format, context_.tokenizer);
    int64_t truncated = 0;
    int64_t skipped = 0;
    int64_t with_point = 0;
    const auto take = [&](const Example& example) {
      truncated += example.truncated ? 1 : 0;
      with_point += example.has_point_zero ? 1 : 0;
      if (example.question) questions.push_back(*example.question);
      if (example.tokens.ids.empty()) {
        ++skipped;
        return;
      }
      dataset->add(example.tokens.ids, example.tokens.labels);
      if (!tasks.insert(example.task).second) return;
      context_.console.line("example, scored in [[ ]]: " +
                            describe_example(example.tokens, context_.tokenizer));
    };
    read_examples(sources, encoder, take);
    const std::string counts = fmt::format(
        "{}: {}, {} truncated to {} tokens, {} skipped with nothing to score{}", join(sources, ", "),
        count_of(dataset->size(), "example"), truncated, format.max_length, skipped,
        format.min_length > 1 ? fmt::format(" or fewer than {} tokens", format.min_length) : "");
    if (dataset->size() == 0)
      refuse("{}. {}", counts, skipped > 0 ? "Check the answers, or raise max_seq_length" : "It is empty");
    context_.console.line(counts);
    if (with_point > 0)
      context_.console.line(
          fmt::format("note: in {}, the answer is a number such as 1.0, and keeps its \".0\"",
                      count_of(with_point, "example")));
    return dataset;
  }

  // The tasks and the questions of all files that have been loaded so far.
  std::set<std::string> tasks;
  std::vector<Question> questions;

 private:
  void read_examples(const std::vector<std::string>& sources, const ExampleEncoder& encoder,
                     const std::function<void(const Example&)>& take) const {
    std::vector<std::string> files;
    for (const std::string& source : sources)
      std::ranges::copy(find_files(source, context_.console), std::back_inserter(files));
    FileProgress progress(files, context_.console);
    OrderedWorkers<JsonRecord, Example> workers(
        context_.workers, [&](const JsonRecord& record) { return encoder.encode(record); }, take);
    for (const std::string& path : files) {
      TextReader reader(path);
      JsonRecordReader records(reader);
      progress.follow(reader, [&] {
        const auto record = records.next();
        if (record) workers.add(*record, record->text.size());
        return record.has_value();
      });
    }
    workers.finish();
  }

  const FinetuningDataConfig& config_;
  const VirtualPrompts& prompts_;
  const DataContext& context_;
};

}  // namespace

void ExampleFilesConfig::declare(const config::Section& files, const config::Reason& why_no_template) {
  files.key("file_names", file_names, "JSONL files, folders or globs of examples.").names_files();
  files
      .key("prompt_template", prompt_template,
           "Text with a line's {fields}, ending in the answer's. Default: {input} {output}.")
      .unused_when(why_no_template);
  files.key("label_key", label_key, "The answer's field. Default: the template's last.")
      .unused_when(why_no_template);
  files
      .key("max_seq_length", max_length,
           "The most tokens of an example, virtual ones too. Default: encoder_seq_length.")
      .at_least(2)
      .below(1 << 24);
  files.key("min_seq_length", min_length, "Examples with fewer tokens than this are skipped.").at_least(1);
  files
      .key("truncation_field", truncation_field,
           "The fields to cut if an example is too long, separated by commas. Default: all but the answer.")
      .unused_when(why_no_template);
  files
      .choice("truncation_method", truncation_side, {{"right", Side::Right}, {"left", Side::Left}},
              "Which end of a truncation_field is cut. Default: right.")
      .unused_when(why_no_template);
  files.key("add_bos", add_bos, "Begin a templated example with BOS. Default: as the tokenizer does.");
  files.key("add_eos", add_eos, "End a templated example with EOS. Default: true.");
}

void ExampleFilesConfig::inherit(const ExampleFilesConfig& other) {
  const auto take = [&](auto field) {
    if (!(this->*field)) this->*field = other.*field;
  };
  if (!prompt_template) {  // these two keys name the template's fields
    take(&ExampleFilesConfig::label_key);
    take(&ExampleFilesConfig::truncation_field);
  }
  take(&ExampleFilesConfig::prompt_template);
  take(&ExampleFilesConfig::min_length);
  take(&ExampleFilesConfig::max_length);
  take(&ExampleFilesConfig::add_bos);
  take(&ExampleFilesConfig::add_eos);
  if (truncation_side == Side::Unset) truncation_side = other.truncation_side;
}

void FinetuningDataConfig::declare(const config::Section& keys, const config::Condition& has_tasks) {
  const config::Section model =
      keys.on_resume(OnResume::SameSamples)
          .unused_if([this] { return !is_used(); }, "the data is text, not examples");
  const config::Reason why_no_template = config::reason_if(has_tasks, "each task has its own template");
  const config::Section data = model.section("data");
  const config::Section train = data.section("train_ds");
  training.declare(train, why_no_template);
  train
      .key("concat_sampling_probabilities", weights,
           "A weight for each of file_names. Default: one dataset of them all.")
      .at_least(1e-12);
  train.key("shuffle", shuffle, "Shuffle the training examples anew in each epoch.");
  train.key("packed_sequence", packed,
            "Pack examples into samples of max_seq_length. Batch sizes then count packed samples.");
  const config::Section held_out = data.section("validation_ds");
  validation.declare(held_out, why_no_template);
  held_out.section("metric")
      .choice("name", metric, {{"loss", Metric::Loss}, {"exact_string_match", Metric::ExactMatch}},
              "With exact_string_match, braid eval also generates and checks answers.")
      .on_resume(OnResume::Free);
  model
      .key("report_validation_metric", report_metric,
           "The same as validation_ds.metric.name=exact_string_match.")
      .on_resume(OnResume::Free);
  held_out
      .key("tokens_to_generate", tokens_to_generate,
           "Where a generated answer is cut off. Default: at the right answer's length, and 32 more if the "
           "right answer has an EOS.")
      .on_resume(OnResume::Free)
      .unused_if([this] { return !wants_exact_match(); }, "no metric needs generated answers")
      .at_least(1);
  // NeMo's prompt learning has plain lists of files, with add_bos and the like beside them in `model.data`.
  data.alias("train_ds", "train_ds.file_names");
  data.alias("validation_ds", "validation_ds.file_names");
  for (const std::string name : {"add_bos", "add_eos", "shuffle", "min_seq_length", "max_seq_length"})
    data.alias(name, "train_ds." + name);
  data.key("chat_template", chat_template, "Jinja text to render `messages` with. Default: the model's own.")
      .unused_when(why_no_template);
  model
      .key("answer_only_loss", answer_only_loss,
           "Score only answers and the assistant's turns, not the text before them.")
      .unused_when(why_no_template);
}

void FinetuningDataConfig::resolve(int64_t default_length) {
  if (!weights.empty() && weights.size() != training.file_names.size()) {
    conflict({"model.data.train_ds.file_names", "model.data.train_ds.concat_sampling_probabilities"},
             "there are {} for {}", count_of(std::ssize(weights), "weight"),
             count_of(std::ssize(training.file_names), "file"));
  }
  training.max_length = training.max_length.value_or(default_length);
}

RunData load_finetuning_data(const FinetuningDataConfig& config, const VirtualPrompts& prompts,
                             const DataContext& context) {
  ExampleFilesConfig validation = config.validation;
  validation.inherit(config.training);
  const ExampleFormat training_format = format_of(config.training, "model.data.train_ds");
  ExampleFormat validation_format = format_of(validation, "model.data.validation_ds");
  validation_format.makes_questions = config.wants_exact_match();

  Loader loader(config, prompts, context);
  std::vector<DataSource> sources;
  const auto add_source = [&](const std::vector<std::string>& names, double weight) {
    const auto dataset =
        loader.load(names, training_format,
                    config.shuffle ? std::optional(context.shuffle_key(std::ssize(sources))) : std::nullopt);
    if (config.packed) dataset->pack(training_format.max_length);
    sources.push_back({join(names, ", "), weight, dataset});
  };
  if (config.weights.empty()) add_source(config.training.file_names, 1);
  for (size_t i = 0; i < config.weights.size(); ++i)
    add_source({config.training.file_names[i]}, config.weights[i]);
  std::set<std::string> tasks = loader.tasks;
  RunData data(std::move(sources), loader.load(validation.file_names, validation_format, std::nullopt));
  data.tasks = std::move(tasks);
  data.questions = std::move(loader.questions);
  return data;
}

}  // namespace braid
