// Turns a record into a prompt to generate from: the tokens that came before the answer in training.
#pragma once

#include <set>

#include "megatron_core/data/finetuning/example_format.h"
#include "megatron_core/text/chat/chat_template.h"

namespace braid {

// What a tuned model keeps of the run's settings, as JSON, so that it can be asked as it was taught. Absent
// if all are defaults. Pairs have no template, so a run on them keeps the `earlier` one.
std::optional<std::string> stored_format(const FinetuningDataConfig& config,
                                         const std::optional<std::string>& earlier);
ExampleFormat restored_format(const std::optional<std::string>& stored);

struct EncodedQuestion {
  std::vector<int32_t> ids;
  bool is_chat = false;
  std::string lead;  // what stands before an answer in training, and is no part of it
};

class QuestionEncoder {
 public:
  // `task` is for records that name none, and `system` for conversations that have none.
  QuestionEncoder(ExampleFormat format, const Tokenizer& tokenizer, std::optional<std::string> task,
                  std::optional<std::string> system);

  // A record may have its answer too, which is left out.
  EncodedQuestion encode(Fields& record, std::set<std::string>& notes) const;
  const ChatTemplate& chat() const { return chat_; }

 private:
  EncodedQuestion read_form(Fields& record, std::set<std::string>& notes) const;
  EncodedQuestion from_task(Fields& record) const;
  EncodedQuestion from_template(Fields& record) const;
  EncodedQuestion from_messages(Fields& record, const std::string& name, std::set<std::string>& notes) const;
  EncodedQuestion from_conversation(Conversation conversation) const;
  EncodedQuestion from_text(std::vector<int32_t> ids, std::string lead) const;

  ExampleFormat format_;
  const Tokenizer& tokenizer_;
  std::optional<std::string> task_, system_;
  ChatTemplate chat_;
};

}  // namespace braid
