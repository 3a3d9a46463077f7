#include "megatron_core/text/chat/date.h"

#include <array>

#include "megatron_core/support/text.h"

namespace braid::chat {
namespace {

constexpr const char* kDateFormat = "%Y-%m-%d";

}  // namespace

std::string today(std::time_t clock) {
  const std::time_t now =
      parse_integer(environment_variable("SOURCE_DATE_EPOCH").value_or("")).value_or(clock);
  std::tm local{};
  localtime_r(&now, &local);
  return format_date(local, kDateFormat);
}

std::optional<std::tm> parse_date(const std::string& text) {
  std::tm date{};
  if (strptime(text.c_str(), kDateFormat, &date) == nullptr) return std::nullopt;
  timegm(&date);  // turns 31 February into a day of March
  return format_date(date, kDateFormat) == text ? std::optional(date) : std::nullopt;
}

std::string format_date(const std::tm& date, const std::string& format) {
  std::array<char, 256> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format.c_str(), &date)};
}

}  // namespace braid::chat
