// Turns one record into a fine-tuning example: it recognizes the record's form, tokenizes it, and cuts it to
// length. docs/data.md lists the forms.
#pragma once

#include "megatron_core/data/finetuning/example_format.h"
#include "megatron_core/data/records/record.h"
#include "megatron_core/data/run_data.h"
#include "megatron_core/text/chat/chat_template.h"

namespace braid {

class Fields;

struct Example {
  enum class Skipped { No, Bad, TooShort, TooLong, NothingToScore };

  // Each segment has its own attention and positions. A record that was packed beforehand has several, a pair
  // has its chosen and its rejected answer, and a skipped example has none.
  std::vector<ScoredTokens> segments;
  Skipped skipped = Skipped::No;
  int64_t whole_length = 0;  // the tokens before any were cut
  bool truncated = false;
  std::string task;
  // The question is made before the example's end is cut, and is kept even if the cut leaves
  // nothing to score.
  std::optional<Question> question;
  RecordOutcome outcome;
};

// Any number of threads may use one encoder at once.
class ExampleEncoder {
 public:
  ExampleEncoder(ExampleFormat format, const Tokenizer& tokenizer)
      : format_(std::move(format)),
        tokenizer_(tokenizer),
        chat_(tokenizer, format_.chat_template, format_.chat_options) {}

  Example encode(const Record& source) const;

 private:
  // A tokenized stretch of a plain example. The last is the answer.
  struct Part {
    std::vector<int32_t> ids;
    bool may_shrink = false;
  };

  // Each of these fills in the example's segments, with only the answers scored. `read_form` returns whether
  // that is final, whatever answer_only_loss says.
  bool read_form(Fields& record, Example& example) const;
  void from_task(Fields& record, Example& example) const;
  void from_template(Fields& record, Example& example) const;
  void from_completion(Fields& record, Example& example) const;
  void from_alpaca(Fields& record, Example& example) const;
  void from_exchange(Fields& record, const std::string& question, const std::string& answer,
                     Example& example) const;
  void from_parts(std::vector<Part> parts, Example& example) const;

  std::vector<int32_t> opening() const { return format_.opening(tokenizer_); }
  bool shorten(std::vector<Part>& parts, int64_t excess) const;
  void finish(Example& example, bool answer_only, bool is_as_given) const;
  void finish_pair(Example& example) const;

  ExampleFormat format_;
  const Tokenizer& tokenizer_;
  ChatTemplate chat_;
};

}  // namespace braid
