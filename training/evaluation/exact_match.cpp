#include "training/evaluation/exact_match.h"

#include <algorithm>

#include "generation/generator.h"
#include "megatron_core/data/finetuning/example_reader.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"
#include "training/engine/run_ranks.h"

namespace braid {
namespace {

// A special token ends an answer, unless the right answers have it only within them, as they may a new token.
std::vector<int32_t> tokens_that_end(std::span<const Question> questions, const Tokenizer& tokenizer) {
  std::set<int32_t> within, last;
  for (const Question& question : questions) {
    within.insert(question.answer.begin(), question.answer.end() - 1);
    last.insert(question.answer.back());
  }
  std::vector<int32_t> ends;
  if (const auto eos = tokenizer.parts().eos) ends.push_back(*eos);
  for (const AddedToken& token : tokenizer.parts().added) {
    if (token.special && (!within.contains(token.id) || last.contains(token.id))) ends.push_back(token.id);
  }
  return ends;
}

double share_of(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

// Every right answer is a label. A label's accuracy is its recall.
void score_labels(const std::vector<Answer>& answers, Json& report) {
  constexpr size_t kMostLabels = 100;
  struct Tally {
    int64_t wanted = 0, generated = 0, right = 0;
  };
  std::map<std::string, Tally> labels;
  for (const Answer& answer : answers) ++labels[answer.wanted].wanted;
  if (labels.size() > kMostLabels) return;
  for (const Answer& answer : answers) {
    if (!labels.contains(answer.generated)) continue;
    ++labels[answer.generated].generated;
    labels[answer.generated].right += answer.is_right() ? 1 : 0;
  }
  double sum = 0;
  for (const auto& [label, tally] : labels) {
    const double f1 = share_of(2 * tally.right, tally.wanted + tally.generated);
    sum += f1;
    report["by_label"][label] = {{"questions", tally.wanted},
                                 {"accuracy", share_of(tally.right, tally.wanted)},
                                 {"precision", share_of(tally.right, tally.generated)},
                                 {"f1", f1}};
  }
  report["macro_f1"] = sum / static_cast<double>(labels.size());
}

// The cache's memory stays with the rank for the rest of the run, so it gets no more than these requests use.
GeneratorLimits limits_for(const std::vector<Request>& requests, const Run& run) {
  constexpr int64_t kUsualTokens = 32768, kPageAllowance = 64;
  int64_t longest = 0;
  for (const Request& request : requests)
    longest = std::max(longest, std::ssize(request.prompt) + request.most_tokens + kPageAllowance);
  GeneratorLimits limits;
  limits.most_sequences = std::min(limits.most_sequences, std::ssize(requests));
  limits.cache_tokens = std::max(longest, std::min(longest * limits.most_sequences, kUsualTokens));
  limits.memory_share /= ranks_sharing_memory(run.config, run.job);
  return limits;
}

// The bytes of each request's answer, without its stop token. `console` is null on later ranks.
std::vector<std::string> answer_all(Generator& generator, const std::vector<Request>& requests,
                                    const Tokenizer& tokenizer, Console* console) {
  for (const Request& request : requests) generator.add(request);
  std::vector<std::string> texts(requests.size());
  int64_t answered = 0;
  while (!generator.is_idle()) {
    for (const Token& token : generator.step()) {
      if (token.end == Token::End::Failed) fail("the logits of a validation example's answer are not finite");
      if (token.end != Token::End::Stop && token.id != Token::kNone)
        texts[token.request] += tokenizer.bytes_of(token.id);
      if (token.end != Token::End::None && console != nullptr)
        console->progress_bar("answering", share_of(++answered, std::ssize(requests)));
    }
  }
  return texts;
}

}  // namespace

std::vector<Answer> answer_questions(Engine& engine, const Run& run, Console& console) {
  constexpr int64_t kSpareTokens = 32;
  const Tokenizer& tokenizer = *run.tokenizer;
  if (!tokenizer.parts().vocabulary) refuse("exact matches compare text, and the model has no tokenizer");
  std::span<const Question> questions = run.data.questions;
  if (const int64_t limit = run.length.validation_samples(); limit < run.data.validation->size())
    questions = questions.first(std::min(limit, std::ssize(questions)));
  if (questions.empty()) refuse("no validation example has an answer to compare with");

  const std::vector<int32_t> ends = tokens_that_end(questions, tokenizer);
  std::vector<Request> requests;
  std::vector<Answer> answers;
  for (const auto& [prompt, wanted, task] : questions) {
    // A model that is never shown where an answer ends cannot be asked to stop.
    const int64_t spare = tokenizer.is_special(wanted.back()) ? kSpareTokens : 0;
    const int64_t most = run.config.examples.tokens_to_generate.value_or(std::ssize(wanted) + spare);
    requests.push_back({prompt, std::min(most, run.config.model.longest_sequence()), ends});
    Answer& answer = answers.emplace_back(Answer{
        .question = marked_text({prompt, std::vector(prompt.size(), kUnscored)}, tokenizer), .task = task});
    for (const int32_t token : wanted)
      answer.wanted += std::ranges::count(ends, token) > 0 ? "" : tokenizer.bytes_of(token);
  }
  std::vector<std::string> texts;
  engine.generate(limits_for(requests, run), [&](Generator& generator) {
    texts = answer_all(generator, requests, tokenizer,
                       engine.context().groups.world().rank() == 0 ? &console : nullptr);
  });
  for (size_t i = 0; i < answers.size(); ++i) {
    answers[i].generated = trim(take_characters(texts[i], true));
    answers[i].wanted = std::string(trim(take_characters(answers[i].wanted, true)));
  }
  return answers;
}

double exact_match(std::span<const Answer> answers) {
  return share_of(std::ranges::count_if(answers, &Answer::is_right), std::ssize(answers));
}

Json score_answers(const std::vector<Answer>& answers) {
  Json report{{"questions", answers.size()}, {"exact_string_match", exact_match(answers)}};
  std::map<std::string, std::vector<Answer>> by_task;
  for (const Answer& answer : answers) {
    if (!answer.task.empty()) by_task[answer.task].push_back(answer);
  }
  for (const auto& [task, own] : by_task) report["exact_string_match_by_task"][task] = exact_match(own);
  score_labels(answers, report);
  return report;
}

PredictionFile answers_file(const std::string& path) {
  return {path,
          {.fields = {"input", "pred", "label"},
           .way_forward = "Move it, or set another output_file_path_prefix"}};
}

void write_answers(const PredictionFile& file, const std::vector<Answer>& answers) {
  std::vector<std::string> lines;
  lines.reserve(answers.size());
  for (const Answer& answer : answers)
    lines.push_back(
        OrderedJson{{"input", answer.question}, {"pred", answer.generated}, {"label", answer.wanted}}.dump());
  file.write(lines);
}

}  // namespace braid
