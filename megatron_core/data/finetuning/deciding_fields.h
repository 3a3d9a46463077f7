// The fields that decide what should be learned from a record. Such a field is used or refused; any other
// field that is not used gets a note.
#pragma once

#include "megatron_core/data/records/fields.h"

namespace braid {

// What a record's used fields make up.
enum class UsedFields {
  Named,  // those that the config's template names, so that the user has chosen among them
  Ids,
  Question,  // a plain question, with its answer
  Chat,
  UnansweredChat,  // a conversation whose last message is not the assistant's
  Text
};

// Whether a field's name is one for pictures, sound or film.
bool is_named_as_media(const std::string& name);

// Each refuses an unused field, unless it only repeats what was used. The first is for the fields that the
// model would have to see, and the second for those that say what to score.
void refuse_unused_context(const Fields& record, UsedFields used);
void refuse_unused_targets(const Fields& record, UsedFields used);
// For the training data: refuses a record whose `split` names another split.
void refuse_held_out(const Fields& record);

}  // namespace braid
