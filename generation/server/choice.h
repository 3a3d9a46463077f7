// One answer of a request: turns its tokens into what the client is told.
#pragma once

#include "generation/server/answers/model_form.h"
#include "generation/text/answer_text.h"

namespace braid::server {

// What has been added to a choice since the client was last told.
struct Delta {
  int64_t choice = 0;
  AnswerParts parts;
  std::vector<Token> tokens;            // if log-probabilities are wanted
  const char* finish_reason = nullptr;  // in the last delta
};

// For a chat.
struct ChoiceParsing {
  std::unique_ptr<AnswerParser> parser;
  const ModelForm* form = nullptr;
  AnswerText after_mark;  // what takes the text that follows a mark
  bool allows_several_calls = true;
};

class Choice {
 public:
  Choice(int64_t index, AnswerText text, std::optional<ChoiceParsing> parsing, bool keeps_tokens);

  // Must not be called once the choice has ended.
  void add(const Token& token);
  bool has_news() const { return has_ended() || !news_.parts.is_empty(); }
  Delta take_news();

  bool has_ended() const { return has_ended_; }
  bool has_failed() const { return text_.end() == AnswerText::End::Failed; }
  int64_t generated() const { return generated_; }

 private:
  void parse(const Token& token, ChoiceParsing& parsing);

  AnswerText text_;
  std::optional<ChoiceParsing> parsing_;
  bool keeps_tokens_;
  Delta news_;
  int64_t generated_ = 0, calls_ = 0;
  bool has_ended_ = false;
};

}  // namespace braid::server
