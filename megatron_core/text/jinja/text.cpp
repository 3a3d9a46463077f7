#include "megatron_core/text/jinja/text.h"

#include <algorithm>

#include "megatron_core/support/error.h"
#include "megatron_core/support/unicode.h"

namespace braid::jinja {

void require_room(size_t bytes) {
  if (bytes > kLongestText) refuse("it builds a value that is too large: over {} MB", kLongestText >> 20);
}

void Text::append(const Text& more) {
  const size_t offset = chars.size();
  append(more.chars);
  for (const auto& [begin, end, origin] : more.marks) {
    if (!marks.empty() && marks.back().end == offset + begin && marks.back().origin == origin &&
        origin != kGenerated) {
      marks.back().end = offset + end;
    } else {
      marks.push_back({offset + begin, offset + end, origin});
    }
  }
}

void Text::append(std::string_view more) {
  require_room(chars.size() + more.size());
  chars += more;
}

Text Text::part(size_t begin, size_t end) const {
  Text result{.chars = chars.substr(begin, end - begin), .is_markup = is_markup};
  for (const Mark& mark : marks) {
    const size_t from = std::max(mark.begin, begin), to = std::min(mark.end, end);
    if (from < to) result.marks.push_back({from - begin, to - begin, mark.origin});
  }
  return result;
}

void Text::mark(int origin) {
  if (!chars.empty()) marks.push_back({0, chars.size(), origin});
}

char32_t Text::take_character(std::string_view& text) {
  const Character character = first_character(text);
  if (character.size == 0) refuse("it works on text that is not UTF-8");
  text.remove_prefix(character.size);
  return character.code;
}

void Text::move_marks(const std::vector<size_t>& new_places) {
  for (Mark& mark : marks) mark = {new_places[mark.begin], new_places[mark.end], mark.origin};
  std::erase_if(marks, [](const Mark& mark) { return mark.begin >= mark.end; });
}

}  // namespace braid::jinja
