#include "megatron_core/data/finetuning/prompt_template.h"

#include "megatron_core/support/error.h"

namespace braid {

std::vector<TemplateFragment> cut_at_fields(std::string_view source) {
  std::vector<TemplateFragment> fragments;
  std::string literal;
  while (!source.empty()) {
    size_t used = 2;
    if (source.starts_with("{{") || source.starts_with("}}")) {
      literal += source[0];
    } else if (source.starts_with("\\n") || source.starts_with("\\t")) {
      literal += source[1] == 'n' ? '\n' : '\t';
    } else if (source[0] == '{') {
      const size_t close = source.find_first_of("{}", 1);
      if (close == std::string_view::npos || source[close] != '}' || close == 1) {
        refuse("the template has a '{{' that begins no {{field}}; write '{{{{' for the character");
      }
      const size_t spaces = literal.find_last_not_of(' ') + 1;
      if (spaces > 0) fragments.push_back({.text = literal.substr(0, spaces)});
      fragments.push_back({literal.substr(spaces), std::string(source.substr(1, close - 1))});
      literal.clear();
      used = close + 1;
    } else {
      literal += source[0];
      used = 1;
    }
    source.remove_prefix(used);
  }
  if (!literal.empty()) fragments.push_back({.text = literal});
  return fragments;
}

std::vector<TemplateFragment> parse_prompt_template(std::string_view source) {
  std::vector<TemplateFragment> fragments = cut_at_fields(source);
  if (fragments.empty() || fragments.back().field.empty())
    refuse("the template must end with the answer's field, as in '{{input}} {{output}}'");
  return fragments;
}

}  // namespace braid
