// The fields by which other trainers' files say whether a message is scored.
#pragma once

#include "megatron_core/io/json.h"

namespace braid {

// What a flag's value says: true, false, 1 or 0, also as text. Nothing for any other value.
std::optional<bool> as_flag(const OrderedJson& value);
// Whether a field's name speaks of the loss, a weight, a mask or training.
bool is_named_as_switch(const std::string& name);

// Removes a message's switches, and returns whether they leave it on. Refuses a switch that braid cannot
// follow: a weight other than 0 and 1, one for a part of the message, one whose sense is not known, and one
// that turns on another message than the assistant's, unless `scores_all_roles`.
bool take_switches(OrderedJson& message, bool scores_all_roles);

}  // namespace braid
