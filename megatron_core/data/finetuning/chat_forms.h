// The forms in which records hold conversations, each read into the one form that chat templates take.
#pragma once

#include "megatron_core/data/records/fields.h"
#include "megatron_core/text/chat/conversation.h"

namespace braid {

// Whether a field is a list of messages, or the JSON of one in a cell of a table.
bool holds_messages(const OrderedJson& field);
// The name of the field that has the record's whole conversation, or null.
const char* messages_field(const Fields& record);
// Starts a conversation from a record's `tools`, `documents`, `chat_template_kwargs` and `system`.
Conversation start_conversation(Fields& record);

// Adds the list of messages in the record's field `name`: OpenAI's, with `role` and `content`, or ShareGPT's,
// with `from` and `value`. With `is_prompt`, none of them is scored.
void add_messages(Fields& record, const std::string& name, bool is_prompt, Conversation& conversation,
                  std::set<std::string>& notes);

// Adds Alpaca's `history`: a list of [question, answer] pairs.
void add_history(Fields& record, Conversation& conversation);

}  // namespace braid
