// How a record's fields become the text of an example.
#pragma once

#include "megatron_core/data/finetuning/finetuning_config.h"
#include "megatron_core/data/finetuning/task.h"

namespace braid {

class Fields;
struct Conversation;

struct ExampleFormat {
  std::vector<TemplateFragment> fragments;
  bool is_template_set = false;  // the fragments are the config's own, and so come before any other form
  std::optional<std::string> chat_template;
  std::string chat_options = "{}";  // a JSON object
  // Whether plain fields go through the chat template. If unset, only Alpaca's do, where there is a template.
  std::optional<bool> applies_chat_template;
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
  bool reads_pairs = false;
  BadRecords bad_records = BadRecords::Refuse;

  // The tokens before a plain example.
  std::vector<int32_t> opening(const Tokenizer& tokenizer) const;
  // A conversation that ends in the user's question. It has the record's `system` and `history`, unless the
  // template has put them into the question.
  Conversation conversation_with(Fields& record, const std::string& question) const;
};

// The format that the keys under `path` describe.
ExampleFormat format_of(const ExampleFilesConfig& files, const std::string& path);

// The texts that are not empty, each on a line.
std::string on_lines(std::vector<std::string> texts);

}  // namespace braid
