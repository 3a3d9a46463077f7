// How a saved model is asked, and how its tokens become the text of an answer. One prompt and a file of
// records both go through here.
#pragma once

#include "megatron_core/data/finetuning/question_encoder.h"
#include "training/evaluation/generate.h"

namespace braid {

// Encodes questions as the model's training did, or with `options.is_raw` as they stand.
QuestionEncoder encoder_for(const GenerateOptions& options, const SavedModel& model);
// The question that --prompt and --field make. They fill the model's template or its task's, like the fields
// of a record.
EncodedQuestion encode_prompt(const GenerateOptions& options, const SavedModel& model,
                              const QuestionEncoder& encoder);
// The tokens that end the answer to a question.
std::vector<int32_t> stop_tokens_for(const SavedModel& model, const QuestionEncoder& encoder, bool is_chat);

class AnswerText {
 public:
  AnswerText(const EncodedQuestion& question, const Tokenizer& tokenizer, bool keeps_special_tokens)
      : tokenizer_(&tokenizer),
        keeps_special_tokens_(keeps_special_tokens),
        unwanted_{question.rest, question.lead} {}

  void add(int32_t token);
  // The whole characters that have come since the last call, without the question's `rest` and `lead`.
  std::string take(bool at_end);

 private:
  const Tokenizer* tokenizer_;
  bool keeps_special_tokens_;
  std::vector<std::string> unwanted_;  // what the answer may yet begin with
  std::string bytes_;
};

}  // namespace braid
