// What the ways of asking in `braid generate` share: the model, the options, and where the results go.
#pragma once

#include "training/answering/answer_queue.h"
#include "training/answering/generate.h"

namespace braid {

struct Asker {
  const GenerateOptions& options;
  const TextModel& model;
  LoadedModels& models;
  const Emit& emit;
  Console& console;

  // The most tokens that the question and its answer can have together.
  int64_t longest_sequence(const EncodedQuestion& question) const;
  // Limits with no more cache than a batch of the longest of these sequences needs, each with its samples.
  GeneratorLimits limits_for(std::vector<int64_t> lengths) const;

  // The seed, the question's `place` among the command's questions and `sample` decide what is drawn.
  void ask(AnswerQueue& queue, const EncodedQuestion& question, int64_t place, int64_t sample) const;
  // Asks, and emits the answer as it comes.
  AnswerQueue::Ended stream(Service& service, const EncodedQuestion& question, int64_t place) const;
};

}  // namespace braid
