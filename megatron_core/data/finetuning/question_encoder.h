// Turns a record into a prompt to generate from: the tokens that came before the answer in training.
#pragma once

#include "megatron_core/data/finetuning/form_tokenizer.h"

namespace braid {

struct EncodedQuestion {
  std::vector<int32_t> ids;
  bool is_chat = false;
  // An answer begins with these two texts, and neither is part of it. `rest` is the end of the question,
  // where training counted that to the answer's tokens. `lead` is the space that stands before an answer.
  std::string rest, lead;
};

// What a question gets that has none of its own. Only a conversation gets the system message and the tools.
struct QuestionDefaults {
  std::optional<std::string> task, system;
  OrderedJson tools;
};

class QuestionEncoder {
 public:
  QuestionEncoder(ExampleFormat format, const Tokenizer& tokenizer, QuestionDefaults defaults = {});

  // A record may have its answer too, which is left out.
  EncodedQuestion encode(Fields& record) const;
  EncodedQuestion encode(RecordForm form) const;

  const ExampleFormat& format() const { return forms_.format(); }
  const ChatTemplate& chat() const { return forms_.chat(); }

 private:
  EncodedQuestion from_conversation(Conversation conversation) const;
  EncodedQuestion from_joined(JoinedForm form) const;
  EncodedQuestion from_task(TaskForm form) const;
  // The tokens that training puts before the answer of `answered`. `alone` is the same without its answer.
  EncodedQuestion before_answer(const RecordForm& answered, const std::vector<int32_t>& alone) const;

  FormTokenizer forms_;
  QuestionDefaults defaults_;
};

}  // namespace braid
