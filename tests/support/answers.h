// Feeds a model's answer to the server's parsers.
#pragma once

#include <algorithm>

#include "generation/server/answers/answer_parser.h"

namespace braid::test {

inline const server::OfferedTools& offered_tools() {
  static const server::OfferedTools tools{
      {"now", OrderedJson::object()},
      {"find", OrderedJson::parse(R"({"properties": {"word": {"type": "string"}, "count": {"type": "integer"},
          "exact": {"type": "boolean"}, "among": {"type": "array"}, "kind": {"enum": ["1", "2"]},
          "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}}})")}};
  return tools;
}

// Gives the parser pieces of `piece` bytes, of which the first has `first` bytes instead, if that is set.
// Each of the form's marks that begins with <| comes whole, as a special token would.
inline server::AnswerParts parsed_answer(server::AnswerForm form, std::string_view text, size_t piece,
                                         std::string_view prompt_end = "", size_t first = 0) {
  const auto parser = make_parser(form, offered_tools(), prompt_end);
  std::vector<std::string_view> marks = marks_of(form);
  std::erase_if(marks, [](std::string_view mark) { return !mark.starts_with("<|"); });
  const auto mark_at = [&](size_t place) {
    return std::ranges::find_if(marks,
                                [&](std::string_view mark) { return text.substr(place).starts_with(mark); });
  };
  server::AnswerParts parts;
  for (size_t most = first > 0 ? first : piece; !text.empty(); most = piece) {
    size_t size = 0;
    while (size < std::min(most, text.size()) && mark_at(size) == marks.end()) ++size;
    if (size > 0) {
      parser->add(text.substr(0, size), parts);
    } else {
      parser->add_mark(*mark_at(0), parts);
      size = mark_at(0)->size();
    }
    text.remove_prefix(size);
  }
  parser->finish(parts);
  return parts;
}

}  // namespace braid::test
