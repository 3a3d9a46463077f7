#include "generation/server/answers/forms.h"

namespace braid::server {

std::string_view after_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

size_t length_before(std::string_view text, std::string_view tag) {
  size_t place = text.find(tag);
  if (place == std::string_view::npos) {
    place = text.size() - std::min(text.size(), tag.size() - 1);
    while (!tag.starts_with(text.substr(place))) ++place;
  }
  return text.substr(0, place).find_last_not_of(kBlanks) + 1;  // npos + 1 is 0
}

void move_front(std::string& from, size_t count, std::string& to) {
  to.append(from, 0, count);
  from.erase(0, count);
}

void JsonScan::step(char byte) {
  if (is_escaped) {
    is_escaped = false;
  } else if (is_in_string) {
    is_escaped = byte == '\\';
    is_in_string = byte != '"';
  } else {
    is_in_string = byte == '"';
    depth += byte == '{' ? 1 : byte == '}' ? -1 : 0;
  }
}

}  // namespace braid::server
