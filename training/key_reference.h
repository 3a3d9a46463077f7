// The list of config keys, written from their declarations.
#pragma once

#include <string>

namespace braid {

std::string describe_keys_as_text();
std::string describe_keys_as_markdown();

}  // namespace braid
