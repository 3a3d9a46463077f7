// Reads the list or object that a table's cell holds as text.
#pragma once

#include <optional>

#include "megatron_core/io/json.h"

namespace braid {

// The list or object that all of `text` spells: as JSON, or as Python prints it, which is what pandas and
// `datasets` write into a CSV file. That includes NumPy's arrays, whose items have no commas between them.
// None and nan become null. Any other text gives nothing.
std::optional<OrderedJson> structure_in(std::string_view text);

}  // namespace braid
