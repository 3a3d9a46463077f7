// JSON from untrusted files, with errors that say where.
#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace braid {

using Json = nlohmann::json;

// `place` is a file, or a file and line, and opens any error message.
Json parse_json(std::string_view text, std::string_view place);
Json load_json(const std::string& path);
void save_json(const std::string& path, const Json& value);

// "a, b, c": an object's keys, for a message about a missing one.
std::string list_keys(const Json& object);

}  // namespace braid
