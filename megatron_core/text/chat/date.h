// The date that a chat template prints as today's.
#pragma once

#include <ctime>
#include <optional>
#include <string>

namespace braid::chat {

// The clock's local day, as YYYY-MM-DD. SOURCE_DATE_EPOCH, the convention for repeatable builds, comes first.
std::string today(std::time_t clock = std::time(nullptr));
// The start of the day that YYYY-MM-DD names. Nothing for any other text.
std::optional<std::tm> parse_date(const std::string& text);
// Python's strftime.
std::string format_date(const std::tm& date, const std::string& format);

}  // namespace braid::chat
