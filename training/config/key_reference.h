// The config's keys as people look them up: in the help, on the reference page, and with the tab key.
#pragma once

#include <string>
#include <vector>

#include "models/model.h"

namespace braid {

std::string describe_keys_as_text(const Families& families);
std::string describe_foreign_keys_as_text();
std::string describe_keys_as_markdown();
// Completions of the override that begins with `start`: up to the next dot, the "=", or a named value.
std::vector<std::string> complete_key(std::string_view start, const Families& families);

}  // namespace braid
