#include "training/config/key_reference.h"

#include <algorithm>
#include <set>

#include "megatron_core/support/text.h"
#include "training/config/foreign_keys.h"
#include "training/config/settings.h"

namespace braid {
namespace {

std::string default_of(const config::Key& key) {
  const config::Value& value = key.default_value;
  if (value.items.size() == 1) return value.items.front().text;
  return value.text.empty() && value.items.empty() ? "" : value.describe();
}

const char* resume_rule_of(const config::Key& key) {
  using enum config::OnResume;
  if (!key.resume_rule) return "";  // the fields of a list's items follow the list's rule
  switch (*key.resume_rule) {
    case Free: return "free";
    case Applies: return "applies";
    case SameSamples: return "same samples";
    case SameBase: return "same weights";
    case SameSeed:
    case SameOptimizer:
    case SameModel: break;
  }
  return "fixed";
}

std::vector<config::Key> keys_by_section(const Settings& settings) {
  std::vector<config::Key> keys;
  for (config::Key key : settings.schema.keys()) {
    for (const std::string& alias : key.aliases) key.help += fmt::format(" Also set by {}.", alias);
    keys.push_back(key);
    keys.insert(keys.end(), key.fields.begin(), key.fields.end());
  }
  std::ranges::stable_sort(keys, {}, [](const config::Key& key) {
    return std::pair(!config::parent_of(key.path).empty() && !key.path.starts_with("trainer."),
                     config::parent_of(key.path));
  });
  return keys;
}

}  // namespace

std::string describe_keys_as_text(const Families& families) {
  std::string text = "Config keys:\n";
  for (const config::Key& key : keys_by_section(Settings(families))) {
    const std::string value = default_of(key);
    text += fmt::format("  {}{}{}  ({})\n      {}\n", key.path, value.empty() ? "" : " = ", value, key.type,
                        key.help);
  }
  return text;
}

std::string describe_foreign_keys_as_text() {
  std::string text = "NeMo's other keys:\n";
  for (const auto& [paths, meaning] : describe_foreign_keys())
    text += fmt::format("  {}\n      {}\n", join(paths, "\n  "), meaning);
  return text;
}

std::string describe_keys_as_markdown() {
  std::string text =
      "# Config keys\n\nWritten by `braid keys --markdown` from the declarations in the code. "
      "[Configs](config.md) explains the syntax.\n\n"
      "*On resume* says what happens if a run resumes with another value. *free*: nothing. *applies*: the "
      "new value holds from the next step on, with a note. *same samples* and *same weights*: the run is "
      "refused "
      "unless its samples, or its base model's weights, are as before. *fixed*: the run is refused.\n";
  std::optional<std::string> current;
  for (const config::Key& key : keys_by_section(Settings())) {
    const std::string section = config::parent_of(key.path);
    if (section != current) {
      text +=
          fmt::format("\n## {}\n\n| Key | Type | Default | On resume | Meaning |\n|---|---|---|---|---|\n",
                      section.empty() ? "Top level" : "`" + section + "`");
      current = section;
    }
    const std::string value = default_of(key);
    text += fmt::format("| `{}` | {} | {} | {} | {} |\n", last_name(key.path), key.type,
                        value.empty() ? "" : "`" + value + "`", resume_rule_of(key), key.help);
  }
  text +=
      "\n## NeMo's other keys\n\nA `*` stands for any text, and `null` is always accepted.\n\n| Keys | "
      "Meaning |\n|---|---|\n";
  for (const auto& [paths, meaning] : describe_foreign_keys())
    text += fmt::format("| `{}` | {} |\n", join(paths, "`, `"), meaning);
  return text;
}

std::vector<std::string> complete_key(std::string_view start, const Families& families) {
  const Settings settings(families);
  std::set<std::string> words;
  for (const config::Key& key : settings.schema.keys()) {
    const std::string whole = key.path + "=";
    if (whole.starts_with(start) && whole != start) {
      const size_t dot = whole.find('.', start.size());
      words.insert(dot == std::string::npos ? whole : whole.substr(0, dot + 1));
    }
    for (const std::string& value :
         key.type == config::Codec<bool>::type() ? std::vector<std::string>{"false", "true"} : key.choices) {
      if (start.starts_with(whole) && (whole + value).starts_with(start)) words.insert(whole + value);
    }
  }
  return {words.begin(), words.end()};
}

}  // namespace braid
