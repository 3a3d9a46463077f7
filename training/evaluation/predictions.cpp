#include "training/evaluation/predictions.h"

#include <algorithm>
#include <filesystem>

#include "generation/decoder.h"
#include "megatron_core/data/file_progress.h"
#include "megatron_core/data/finetuning/example_reader.h"
#include "megatron_core/support/text.h"
#include "training/engine/accelerator.h"
#include "training/evaluation/asking.h"
#include "training/evaluation/prediction_file.h"
#include "training/saving/saved_model.h"

namespace braid {
namespace {

struct Asked {
  std::string record;
  EncodedQuestion question;
  bool is_answered = false;
};

// The record's own text is kept, so that no number or escape in it is respelled.
std::string with_prediction(std::string_view record, const std::string& prediction) {
  std::string fields(trim(record.substr(0, record.rfind('}'))));
  std::ranges::replace_if(fields, [](char byte) { return byte == '\n' || byte == '\r'; }, ' ');
  return fmt::format("{}{}\"prediction\": {}}}", fields, fields.ends_with('{') ? "" : ", ",
                     Json(prediction).dump());
}

std::set<std::string> fields_of(const std::vector<Asked>& all) {
  std::set<std::string> names;
  for (const Asked& asked : all) {
    for (const Json record = Json::parse(asked.record); const auto& item : record.items())
      names.insert(item.key());
  }
  return names;
}

std::vector<Asked> read_questions(const std::vector<std::string>& paths, const QuestionEncoder& encoder,
                                  const Model& model, RecordReport& report, Console& console) {
  std::vector<Asked> all;
  FileProgress progress(paths, console);
  for (const std::string& path : paths) {
    progress.read_records(path, [&](Record record) {
      RecordOutcome outcome{.place = record.place};
      Fields fields(record, encoder.format().ignored_fields);
      reading(record.place, [&] {
        if (Json::parse(record.text).contains("prediction"))
          refuse("the record has a 'prediction' already; rename that field");
        all.push_back({std::move(record.text), encoder.encode(fields)});
        check_prompt(all.back().question.ids, model);
      });
      fields.note_unused(outcome.notes);
      report.add(outcome);
    });
  }
  if (all.empty()) refuse("{} has no record", join(paths, ", "));
  return all;
}

std::vector<std::string> input_files(const PredictionOptions& files, Console& console) {
  std::vector<std::string> paths = find_files(files.input, console, DataSplit::Validation);
  for (const std::string& path : paths) {
    if (std::error_code absent; files.output && std::filesystem::equivalent(path, *files.output, absent))
      refuse("--output {} is a file of the input, which would be lost", *files.output);
  }
  return paths;
}

}  // namespace

void predict(const GenerateOptions& options, const PredictionOptions& files,
             const std::function<void(std::string_view)>& emit, Console& console) {
  const std::vector<std::string> paths = input_files(files, console);
  SavedModel model(options.model, options.adapter, options.families, console);
  const Tokenizer& tokenizer = *model.tokenizer;
  const QuestionEncoder encoder = encoder_for(options, model);
  RecordReport report;
  std::vector<Asked> all = read_questions(paths, encoder, model.stored_as.model, report, console);
  std::optional<PredictionFile> output;
  if (files.output)
    output = PredictionFile(
        *files.output,
        {{"prediction"}, fields_of(all), files.overwrites, "Name another file, or add --overwrite", paths});
  report.print(console);
  const std::vector<int32_t>& first = all.front().question.ids;
  console.line(
      "the first prompt: " +
      replace_all(shortened(marked_text({first, std::vector(first.size(), kUnscored)}, tokenizer), 1200),
                  "\n", "\\n"));

  const bool has_chats = std::ranges::any_of(all, [](const Asked& asked) { return asked.question.is_chat; });
  const std::vector<int32_t> stops = stop_tokens_for(model, encoder, false);
  const std::vector<int32_t> chat_stops = stop_tokens_for(model, encoder, has_chats);
  const auto weights = model.open_weights().source;
  std::vector<AnswerText> answers;
  answers.reserve(all.size());
  for (const Asked& asked : all)
    answers.emplace_back(asked.question, tokenizer, options.keeps_special_tokens);

  std::vector<std::string> lines;
  const int64_t most_tokens = std::min<int64_t>(options.max_new_tokens, INT32_MAX);
  size_t written = 0;
  int64_t answered = 0, cut = 0;
  // Each record gets the RoPE that it would get alone, so LongRoPE may take two rounds.
  for (const bool is_long : {false, true}) {
    std::vector<Request> requests;
    int64_t length = 0;
    for (const Asked& asked : all) {
      const int64_t own = std::ssize(asked.question.ids) + most_tokens;
      if (model.stored_as.model.takes_long_rope(own) != is_long) continue;
      length = std::max(length, own);
      requests.push_back({asked.question.ids, most_tokens, asked.question.is_chat ? chat_stops : stops,
                          &asked - all.data()});
    }
    if (requests.empty()) continue;
    RunConfig config = generation_config(model, length);
    if (!files.stays_on_cpu) choose_accelerator(config.trainer);
    console.line(fmt::format("answering {} on the {}", count_of(std::ssize(requests), "record"),
                             config.trainer.gpus != nullptr ? "GPU" : "CPU"));
    const auto on_token = [&](size_t index, int32_t token) { answers[requests[index].number].add(token); };
    const auto on_end = [&](size_t index, Decoding::End end) {
      all[requests[index].number].is_answered = true;
      cut += static_cast<int64_t>(end != Decoding::End::Stop);
      for (; written < all.size() && all[written].is_answered; ++written) {
        std::string line = with_prediction(all[written].record, answers[written].take(true));
        if (output) {
          lines.push_back(std::move(line));
        } else {
          emit(line + "\n");
        }
      }
      console.progress_bar("answering", static_cast<double>(++answered) / static_cast<double>(all.size()));
    };
    decode(config, *weights, requests,
           {options.sampling, static_cast<uint64_t>(options.seed), files.batch_size, on_token, on_end});
  }
  if (cut > 0)
    console.line(
        fmt::format("note: {} of {} were cut off by --max-new-tokens or at the model's last position", cut,
                    count_of(answered, "answer")));
  if (!output || !files.output) return;
  output->write(lines);
  console.line("the predictions are in " + *files.output);
}

}  // namespace braid
