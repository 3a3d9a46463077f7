#include "training/inference/exact_match.h"

#include <algorithm>

#include "megatron_core/support/text.h"
#include "training/inference/decoder.h"
#include "training/inference/sampling.h"

namespace braid {
namespace {

constexpr int64_t kSpareTokens = 32;

bool answers_exactly(const Generator& generator, const Run& run, const Question& question) {
  const Tokenizer& tokenizer = *run.tokenizer;
  std::string wanted;
  for (const int32_t token : question.answer)
    wanted += tokenizer.is_special(token) ? "" : tokenizer.bytes_of(token);

  // A model that is never shown where an answer ends cannot be asked to stop.
  const int64_t spare = tokenizer.is_special(question.answer.back()) ? kSpareTokens : 0;
  const int64_t allowed =
      run.config.examples.tokens_to_generate.value_or(std::ssize(question.answer) + spare);
  const int64_t end =
      std::min(std::ssize(question.prompt) + allowed, run.config.model.longest_sequence() + 1);
  std::string text;
  // Once the text has left the right answer, no further token can bring it back.
  for (Decoder sequence(generator, question.prompt);
       sequence.length() < end && trim(wanted).starts_with(trim(text));) {
    const int32_t token = sample_token(sequence.logits(), {}, {});
    if (tokenizer.is_special(token)) break;
    text += tokenizer.bytes_of(token);
    sequence.append(token);
  }
  return trim(text) == trim(wanted);
}

}  // namespace

ExactMatches count_exact_matches(const Run& run, const WeightSource& weights, Console& console) {
  if (!run.tokenizer->parts().vocabulary)
    refuse("exact matches compare text, and the model has no tokenizer");
  std::span<const Question> questions = run.data.questions;
  if (const int64_t limit = run.length.validation_samples(); limit < run.data.validation->size())
    questions = questions.first(std::min(limit, std::ssize(questions)));
  if (questions.empty()) refuse("no validation example has an answer to compare with");
  ExactMatches matches;
  with_generator(run.config, weights, [&](const Generator& generator) {
    for (const Question& question : questions) {
      console.progress_bar("answering", Accuracy{matches.overall.asked, std::ssize(questions)}.share());
      const int64_t right = answers_exactly(generator, run, question) ? 1 : 0;
      const auto count = [&](Accuracy& tally) { tally = {tally.right + right, tally.asked + 1}; };
      count(matches.overall);
      if (!question.task.empty()) count(matches.by_task[question.task]);
    }
  });
  return matches;
}

}  // namespace braid
