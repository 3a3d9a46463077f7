// Turns a request's tokens into the text of its answer, piece by piece.
#pragma once

#include "generation/request.h"
#include "generation/text/stop_finder.h"
#include "megatron_core/data/finetuning/question_encoder.h"

namespace braid {

// The time is linear in the answer's length, for each stop string.
class AnswerText {
 public:
  // `Stop` is a stop token or a stop string. `Length` is the request's limit, or the last position.
  enum class End { None, Stop, Length, Failed };

  // The answer ends before the first of `stops` that it completes. `tokenizer` must outlive it.
  AnswerText(const EncodedQuestion& question, const Tokenizer& tokenizer,
             const std::vector<std::string>& stops, bool keeps_special_tokens);

  // Takes the request's next token, and returns the text that has become certain: whole characters, none of
  // which can be part of a stop string. The stop token, the prompt's tokens and any token after the end add
  // nothing. After a stop string the request still runs, and the caller cancels it.
  std::string add(const Token& token);

  End end() const { return end_; }
  bool has_ended() const { return end_ != End::None; }
  // "stop" or "length", as OpenAI's API has them.
  const char* finish_reason() const { return end_ == End::Stop ? "stop" : "length"; }
  // All that `add` has returned.
  std::string_view text() const { return std::string_view(text_).substr(0, certain_); }

 private:
  std::string new_characters();

  const Tokenizer* tokenizer_;
  bool keeps_special_tokens_;
  std::vector<std::string>
      unwanted_;  // the question's `rest` and `lead`, while the answer may begin with them
  StopFinder stops_;
  std::string bytes_;  // that are not yet in `text_`
  std::string text_;
  size_t certain_ = 0;
  End end_ = End::None;
};

}  // namespace braid
