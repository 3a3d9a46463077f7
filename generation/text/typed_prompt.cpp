#include "generation/text/typed_prompt.h"

#include <algorithm>
#include <span>

#include "megatron_core/support/error.h"
#include "megatron_core/support/lists.h"
#include "megatron_core/support/text.h"

namespace braid {

std::vector<std::string> question_fields(const std::vector<TemplateFragment>& fragments) {
  std::vector<std::string> names;
  for (const auto& [text, field] : std::span(fragments).first(fragments.size() - 1)) {
    if (!field.empty()) append_new(names, {field});
  }
  return names;
}

TaskFields fields_for(const std::vector<std::string>& wanted, const TypedPrompt& prompt,
                      std::string_view owner, std::string_view advice) {
  TaskFields fields = prompt.fields;
  const auto missing =
      std::ranges::find_if(wanted, [&](const std::string& name) { return !fields.contains(name); });
  if (prompt.text && missing == wanted.end()) refuse("{} has no field left for --prompt{}", owner, advice);
  if (prompt.text) fields[*missing] = *prompt.text;
  if (fields.size() != wanted.size() ||
      !std::ranges::all_of(wanted, [&](const std::string& name) { return fields.contains(name); }))
    refuse("{} takes --field NAME=TEXT for exactly these fields: {}{}", owner, join(wanted, ", "), advice);
  return fields;
}

std::optional<TaskFields> fields_within(std::string_view prompt,
                                        const std::vector<TemplateFragment>& fragments) {
  std::vector<std::string> names, texts{""};  // the template's text before each field, and after the last
  for (const auto& [text, field] : std::span(fragments).first(fragments.size() - 1)) {
    texts.back() += text;
    if (field.empty()) continue;
    names.push_back(field);
    texts.emplace_back();
  }
  if (trim(join(texts, "")).empty() || names.empty() || !prompt.starts_with(texts.front()))
    return std::nullopt;
  prompt.remove_prefix(texts.front().size());
  if (prompt.ends_with(texts.back() + fragments.back().text))
    prompt.remove_suffix(fragments.back().text.size());
  if (!prompt.ends_with(texts.back())) return std::nullopt;
  prompt.remove_suffix(texts.back().size());
  TaskFields fields;
  for (size_t i = 0; i + 1 < names.size(); ++i) {
    const size_t end = prompt.find(texts[i + 1]);
    if (end == std::string_view::npos) return std::nullopt;
    fields[names[i]] = prompt.substr(0, end);
    prompt.remove_prefix(end + texts[i + 1].size());
  }
  fields[names.back()] = prompt;
  return fields;
}

}  // namespace braid
