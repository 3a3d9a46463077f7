// The form in which one model answers.
#pragma once

#include "generation/server/answers/answer_parser.h"
#include "megatron_core/text/chat/chat_template.h"

namespace braid::server {

struct ModelForm {
  AnswerForm form = AnswerForm::Plain;
  std::map<int32_t, std::string_view> marks;  // the form's marks that are special tokens, by id
};

// Has the template write a call, and takes the form whose parser reads it back. So no template is known by
// its name or its source.
ModelForm find_form(const ChatTemplate& chat, const Tokenizer& tokenizer);

}  // namespace braid::server
