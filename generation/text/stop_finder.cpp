#include "generation/text/stop_finder.h"

#include <algorithm>

#include "megatron_core/support/error.h"
#include "megatron_core/support/unicode.h"

namespace braid {

StopFinder::StopFinder(const std::vector<std::string>& stops) {
  stops_.reserve(stops.size());
  for (const std::string& stop : stops) {
    if (stop.empty()) refuse("a stop string is empty");
    if (!is_utf8(stop)) refuse("a stop string is not valid UTF-8");
    stops_.push_back({stop});
  }
}

size_t StopFinder::Stop::after(size_t length, char byte) const {
  while (length > 0 && text[length] != byte) length = borders[length];
  return text[length] == byte ? length + 1 : 0;
}

void StopFinder::Stop::read(char byte) {
  matched = after(matched, byte);
  if (matched == borders.size()) borders.push_back(after(borders.back(), byte));
}

std::optional<size_t> StopFinder::read(std::string_view piece) {
  for (const char byte : piece) {
    ++size_;
    size_t longest = 0;
    for (Stop& stop : stops_) {
      stop.read(byte);
      if (stop.matched == stop.text.size()) longest = std::max(longest, stop.matched);
    }
    if (longest > 0) return size_ - longest;
  }
  return std::nullopt;
}

size_t StopFinder::undecided() const {
  size_t most = 0;
  for (const Stop& stop : stops_) most = std::max(most, stop.matched);
  return most;
}

}  // namespace braid
