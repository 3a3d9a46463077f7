// Lists and dicts as Python prints them, which is how pandas writes them into the cells of a table.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace braid {

// The same value as JSON text, which the caller still has to parse. Also takes numpy's arrays, which have no
// commas between their items. Nothing if the text has a word or a character that no such value has.
std::optional<std::string> python_literal_as_json(std::string_view text);

}  // namespace braid
