// Text that remembers which of its parts came from which of a template's inputs. The marks survive joining,
// cutting and escaping, so a rendered conversation tells where each message went.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid::jinja {

// A limit far above any real conversation, on the bytes of one value with all its parts.
inline constexpr size_t kLongestText = size_t{16} << 20;
// Refuses a value of more than kLongestText bytes. Call it before the value is built.
void require_room(size_t bytes);

// The origin of what a `generation` block wrote. The origins of inputs are numbers from 0, which the caller
// of a template chooses.
inline constexpr int kGenerated = -1;

struct Mark {
  size_t begin = 0, end = 0;  // in bytes
  int origin = 0;
};

struct Text {
  std::string chars;
  std::vector<Mark> marks;  // none is empty; the marks of inputs are in order, and do not overlap
  bool is_markup = false;   // the text went through `safe`, so `+` escapes what is joined to it

  void append(const Text& more);
  void append(std::string_view more);
  Text part(size_t begin, size_t end) const;
  // Replaces each character with what `change` returns for it.
  template <class Change>
  Text changed(const Change& change) const;
  // Marks all of the text as coming from `origin`.
  void mark(int origin);

 private:
  static char32_t take_character(std::string_view& text);
  void move_marks(const std::vector<size_t>& new_places);
};

template <class Change>
Text Text::changed(const Change& change) const {
  Text result{.marks = marks};
  std::vector<size_t> new_places(marks.empty() ? 0 : chars.size() + 1);
  for (std::string_view rest = chars; !rest.empty();) {
    result.append(change(take_character(rest)));
    if (!marks.empty()) new_places[chars.size() - rest.size()] = result.chars.size();
  }
  result.move_marks(new_places);
  return result;
}

}  // namespace braid::jinja
