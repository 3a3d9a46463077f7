#include "training/key_reference.h"

#include <algorithm>

#include "training/run_config.h"

namespace braid {
namespace {

std::string section_of(const config::Key& key) {
  const size_t dot = key.path.rfind('.');
  return dot == std::string::npos ? "" : key.path.substr(0, dot);
}

std::string default_of(const config::Key& key) {
  const config::Value& value = key.default_value;
  if (value.items.size() == 1) return value.items.front().text;
  return value.text.empty() && value.items.empty() ? "" : value.describe();
}

std::vector<config::Key> keys_by_section(const Settings& settings) {
  std::vector<config::Key> keys;
  for (config::Key key : settings.schema.keys()) {
    for (const std::string& alias : key.aliases) key.help += fmt::format(" Also set by {}.", alias);
    keys.push_back(key);
    keys.insert(keys.end(), key.fields.begin(), key.fields.end());
  }
  std::ranges::stable_sort(keys, {}, [](const config::Key& key) {
    return std::pair(!section_of(key).empty() && !key.path.starts_with("trainer."), section_of(key));
  });
  return keys;
}

}  // namespace

std::string describe_keys_as_text() {
  std::string text = "Config keys:\n";
  for (const config::Key& key : keys_by_section(Settings())) {
    const std::string value = default_of(key);
    text += fmt::format("  {}{}{}  ({})\n      {}\n", key.path, value.empty() ? "" : " = ", value, key.type,
                        key.help);
  }
  return text;
}

std::string describe_keys_as_markdown() {
  std::string text =
      "# Config keys\n\nWritten by `braid keys --markdown` from the declarations in the code. "
      "[Configs](config.md) explains the syntax.\n";
  std::optional<std::string> current;
  for (const config::Key& key : keys_by_section(Settings())) {
    const std::string section = section_of(key);
    if (section != current) {
      text += fmt::format("\n## {}\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n",
                          section.empty() ? "Top level" : "`" + section + "`");
      current = section;
    }
    const std::string value = default_of(key);
    text += fmt::format("| `{}` | {} | {} | {} |\n", key.path.substr(key.path.rfind('.') + 1), key.type,
                        value.empty() ? "" : "`" + value + "`", key.help);
  }
  return text;
}

}  // namespace braid
