// NeMo's `prompt_template`: text with {field} placeholders, the last of which is the answer.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid {

// Literal text, or a field with the spaces that stood before it. Each is tokenized alone.
struct TemplatePiece {
  std::string text;
  std::string field;  // empty for literal text
};

// "{{" and "}}" are braces, and the two characters \n and \t are a line end and a tab.
std::vector<TemplatePiece> cut_at_fields(std::string_view source);
// The same for a whole template, which must end with a field.
std::vector<TemplatePiece> parse_prompt_template(std::string_view source);

}  // namespace braid
