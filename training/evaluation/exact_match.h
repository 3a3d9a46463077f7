// Generated answers to the validation examples, and how many of them are right.
#pragma once

#include "training/engine/engine.h"
#include "training/evaluation/prediction_file.h"
#include "training/setup/run.h"

namespace braid {

// Both answers are without the white space around them.
struct Answer {
  std::string question, generated, wanted, task;

  bool is_right() const { return generated == wanted; }
};

// Answers each validation example greedily, with the engine's weights. Every rank makes the call, and gets
// all the answers. Rank 0 shows progress on the console.
std::vector<Answer> answer_questions(Engine& engine, const Run& run, Console& console);

double exact_match(std::span<const Answer> answers);
// The measures that `braid eval` reports: over all answers, for each task, and for each label if there are
// few.
Json score_answers(const std::vector<Answer>& answers);
// Refuses a path that holds anything but earlier answers.
PredictionFile answers_file(const std::string& path);
// A line of JSON for each answer, with NeMo's names for its fields.
void write_answers(const PredictionFile& file, const std::vector<Answer>& answers);

}  // namespace braid
