// NeMo's `prompt_template`: text with {field} placeholders, the last of which is the answer.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid {

// A fragment of a template: literal text, or a field with the spaces that stood before it. Each fragment
// is tokenized alone.
struct TemplateFragment {
  std::string text;
  std::string field;  // empty for literal text
};

// Cuts text into literal fragments and fields. "{{" and "}}" stand for braces, and the two-character escapes
// \n and \t for a line end and a tab.
std::vector<TemplateFragment> cut_at_fields(std::string_view source);
// Cuts a whole template as `cut_at_fields` does, and refuses a template that does not end with a field.
std::vector<TemplateFragment> parse_prompt_template(std::string_view source);

}  // namespace braid
