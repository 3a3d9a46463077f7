// Turns one fine-tuning example into tokens. An example is a record with the fields of a template, with
// `messages`, or with `input_ids` and `labels`.
#pragma once

#include <mutex>

#include "megatron_core/data/finetuning/task.h"
#include "megatron_core/data/json_records.h"
#include "megatron_core/data/run_data.h"
#include "megatron_core/text/chat/chat_template.h"

namespace braid {

struct ExampleFormat {
  std::vector<TemplateFragment> fragments;
  std::optional<std::string> chat_template;
  VirtualPrompts prompts;
  int64_t min_length = 1;
  int64_t max_length = 0;  // counting any virtual tokens
  int64_t vocabulary_size = 0;
  std::optional<bool> add_bos;  // if unset, the tokenizer's own rule decides
  bool add_eos = true;
  bool answer_only = true;
  std::vector<std::string> truncation_fields;  // if empty, any field but the answer may be cut
  bool truncates_left = false;
  bool makes_questions = false;
};

struct Example {
  ScoredTokens tokens;  // empty if the example is skipped: it is too short, or leaves nothing to predict
  bool truncated = false;
  bool has_point_zero = false;  // the answer is a number such as 1.0, which may be meant as 1
  std::string task;
  // The question is made before the example's end is cut, and is kept even if the cut leaves
  // nothing to score.
  std::optional<Question> question;
};

// Any number of threads may use one encoder at once.
class ExampleEncoder {
 public:
  ExampleEncoder(ExampleFormat format, const Tokenizer& tokenizer)
      : format_(std::move(format)), tokenizer_(tokenizer) {}

  Example encode(const JsonRecord& source) const;

 private:
  ScoredTokens from_ids(const Json& record) const;
  Example from_template(const Json& record) const;
  Example from_task(const Json& record) const;
  std::vector<int32_t> opening() const;
  void finish(Example& example, bool answer_only) const;
  bool shorten_fields(std::vector<std::vector<int32_t>>& fragments, int64_t excess) const;
  const ChatTemplate& chat() const;

  ExampleFormat format_;
  const Tokenizer& tokenizer_;
  // The chat template is made on first use: data that has no conversations needs no chat template.
  mutable std::mutex mutex_;
  mutable std::unique_ptr<ChatTemplate> chat_;
};

}  // namespace braid
