// Small string helpers for parsing settings and wording messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

std::string lowercase(std::string_view text);
std::string_view trim(std::string_view text);
// An empty `from` changes nothing.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);
// Shortens text for a message to at most `bytes` bytes of whole characters, and adds "..." if any were cut.
std::string shortened(std::string_view text, size_t bytes);
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& items, std::string_view separator);

// "a, b and c"
std::string join_with_and(std::vector<std::string> items);
// The last name of a dotted path: "c" for "a.b.c".
inline std::string_view last_name(std::string_view path) { return path.substr(path.rfind('.') + 1); }

// Returns nothing if the variable is unset or empty.
std::optional<std::string> environment_variable(const char* name);

// The finite number that all of `text` spells: "12", "1_000", "1e-5", ".5".
std::optional<double> parse_number(std::string_view text);
// The whole number that all of `text` spells, exact over 64 bits. "1e9" counts as whole.
std::optional<std::int64_t> parse_integer(std::string_view text);

// The number of single-character edits that turn one text into the other. A long `from` is cut short.
std::int64_t edit_distance(std::string_view from, std::string_view to);
// The candidate at the least edit distance from `text`. `candidates` must not be empty.
std::string nearest(std::string_view text, const std::vector<std::string>& candidates);

// "1, 2, 4": the divisors of `number`, for messages that list the valid sizes.
std::string list_divisors(std::int64_t number);
std::string count_of(std::int64_t count, std::string_view noun);  // "1 rank", "8 ranks"
std::string format_count(double count);                           // "124.4M"
std::string format_bytes(double bytes);                           // "1.50 GB"
std::string format_duration(double seconds);                      // "1m05s"

}  // namespace braid
