// Declares the Json type for headers, without the cost of parsing the whole library.
#pragma once

#include <nlohmann/json_fwd.hpp>

namespace braid {

using Json = nlohmann::json;

}  // namespace braid
