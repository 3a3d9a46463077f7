#include "training/answering/predictions.h"

#include <algorithm>
#include <filesystem>

#include "megatron_core/data/file_progress.h"
#include "megatron_core/data/finetuning/example_reader.h"
#include "megatron_core/support/lists.h"
#include "megatron_core/support/text.h"
#include "training/evaluation/prediction_file.h"

namespace braid {
namespace {

struct Asked {
  std::string record, place;
  EncodedQuestion question;
};

struct AskedFiles {
  std::vector<Asked> all;
  std::set<std::string> field_names;
  RecordReport report;
};

// The record's own text is kept, so that no number or escape in it is respelled.
std::string with_prediction(std::string_view record, const AnswerQueue::Ended& answer) {
  std::string fields(trim(record.substr(0, record.rfind('}'))));
  std::ranges::replace_if(fields, [](char byte) { return byte == '\n' || byte == '\r'; }, ' ');
  return fmt::format(R"({}{}"prediction": {}, "finish_reason": "{}"}})", fields,
                     fields.ends_with('{') ? "" : ", ", Json(answer.text).dump(), answer.finish_reason);
}

void refuse_taken_name(const std::string& field) {
  if (field == "prediction" || field == "finish_reason")
    refuse("the record has a '{}' already; rename that field", field);
}

AskedFiles read_questions(const std::vector<std::string>& paths, const TextModel& model, Console& console) {
  AskedFiles files;
  FileProgress progress(paths, console);
  for (const std::string& path : paths) {
    progress.read_records(path, [&](Record record) {
      RecordOutcome outcome{.place = record.place};
      if (record.fault.empty() && !record.text.starts_with('{'))
        refuse(
            "{}: this is no JSON object, such as {{\"prompt\": \"...\"}}. A table must be a file whose name "
            "ends in .csv, .tsv or .parquet",
            record.place);
      Fields fields(record, model.format().ignored_fields);
      reading(record.place, [&] {
        for (const std::string& name : fields.written_names()) {
          refuse_taken_name(name);
          files.field_names.insert(name);
        }
        files.all.push_back({std::move(record.text), record.place, model.encode_record(fields)});
      });
      fields.note_unused(outcome.notes);
      files.report.add(outcome);
    });
  }
  if (files.all.empty()) refuse("{} has no record", join(paths, ", "));
  return files;
}

std::vector<std::string> input_files(const std::string& input, const std::optional<std::string>& output,
                                     Console& console) {
  std::vector<std::string> paths = input == "-" ? std::vector<std::string>{"/dev/stdin"}
                                                : find_files(input, console, DataSplit::Validation);
  for (const std::string& path : paths) {
    if (std::error_code absent; output && std::filesystem::equivalent(path, *output, absent))
      refuse("--output {} is a file of the input, which would be lost", *output);
  }
  return paths;
}

// The cache may have got less memory than the longest question needs.
void check_longest(const Asker& asker, const std::vector<Asked>& all, const Generator& generator) {
  const Asked& longest =
      *std::ranges::max_element(all, {}, [](const Asked& asked) { return asked.question.ids.size(); });
  reading(longest.place,
          [&] { generator.check(asker.model.request_for(longest.question, asker.options.choices)); });
}

// Enough requests wait to fill each place that comes free, and no more, since each holds a copy of its
// prompt.
void answer_in_order(const Asker& asker, const std::vector<Asked>& all, Service& service,
                     const std::function<void(std::string)>& write) {
  const GenerateOptions& options = asker.options;
  const int64_t total = std::ssize(all) * options.samples;
  const int64_t window = 2 * std::min(options.batch_size, total) * asker.models.shares();
  const auto start = std::chrono::steady_clock::now();
  const auto seconds = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  AnswerQueue queue(service);
  AnswerQueue::Counts counts;
  const auto speed = [&] {
    return fmt::format("{:.0f} tokens/s", static_cast<double>(counts.tokens) / seconds());
  };
  int64_t cut = 0;
  for (int64_t asked = 0, written = 0; written < total;) {
    for (; asked < std::min(total, counts.ended + window); ++asked) {
      const int64_t place = asked / options.samples;
      asker.ask(queue, all[place].question, place, asked % options.samples);
    }
    counts = queue.wait(counts.ended);
    while (const auto answer = queue.take()) {
      cut += answer->finish_reason == "length" ? 1 : 0;
      write(with_prediction(all[written++ / options.samples].record, *answer));
    }
    // On one terminal, the lines of answers would run into the line of progress.
    if (options.output || !options.emits_to_terminal)
      asker.console.progress_bar(fmt::format("{} of {} answered, {}", counts.ended, total, speed()),
                                 static_cast<double>(counts.ended) / static_cast<double>(total));
  }
  counts = queue.wait(0);
  asker.console.line(fmt::format("{} with {} in {}, {}", count_of(total, "answer"),
                                 count_of(counts.tokens, "token"), format_duration(seconds()), speed()));
  if (cut > 0)
    asker.console.line(fmt::format("note: --max-new-tokens or the model's last position has cut off {} of {}",
                                   cut, count_of(total, "answer")));
}

void answer_all(const Asker& asker, const std::vector<Asked>& all,
                const std::function<void(std::string)>& write) {
  const auto length_of = [&](const Asked& asked) { return asker.longest_sequence(asked.question); };
  asker.models.run(asker.limits_for(transformed(all, length_of)), [&](Service& service) {
    check_longest(asker, all, service.generator());
    asker.console.line(
        fmt::format("answering {} on {}", count_of(std::ssize(all), "record"), asker.models.place()));
    answer_in_order(asker, all, service, write);
  });
}

void emit_all(const Asker& asker, const std::vector<Asked>& all) {
  answer_all(asker, all, [&](const std::string& line) { asker.emit(line + "\n"); });
}

}  // namespace

void predict(const Asker& asker, const std::string& input) {
  const GenerateOptions& options = asker.options;
  Console& console = asker.console;
  const std::vector<std::string> paths = input_files(input, options.output, console);
  const AskedFiles files = read_questions(paths, asker.model, console);
  std::optional<PredictionFile> output;
  if (options.output)
    output = PredictionFile(*options.output, {.fields = {"prediction"},
                                              .closing_field = "finish_reason",
                                              .other_fields = files.field_names,
                                              .overwrites = options.overwrites,
                                              .way_forward = "Name another file, or add --overwrite",
                                              .made_from = paths});
  files.report.print(console);
  const std::vector<int32_t>& first = files.all.front().question.ids;
  const std::string shown =
      marked_text({first, std::vector(first.size(), kUnscored)}, asker.model.tokenizer());
  console.line("the first prompt: " + replace_all(shortened(shown, 1200), "\n", "\\n"));
  if (!output || !options.output) return emit_all(asker, files.all);

  std::vector<std::string> lines;
  answer_all(asker, files.all, [&](std::string line) { lines.push_back(std::move(line)); });
  output->write(lines);
  console.line("the predictions are in " + *options.output);
}

void predict_for_prompt(const Asker& asker, const EncodedQuestion& question) {
  const TypedPrompt& prompt = asker.options.prompt;
  Json record(prompt.fields);
  for (const auto& [name, text] : prompt.fields) refuse_taken_name(name);
  if (prompt.text) record.emplace("prompt", *prompt.text);
  emit_all(asker, {{record.dump(), "the prompt", question}});
}

}  // namespace braid
