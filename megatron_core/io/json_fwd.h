// Declares the Json type for headers, without the cost of parsing the whole library.
#pragma once

#include <nlohmann/json_fwd.hpp>

namespace braid {

using Json = nlohmann::json;
// Keeps an object's keys in the order of the file, and finds a key by trying each in turn.
using OrderedJson = nlohmann::ordered_json;

}  // namespace braid
