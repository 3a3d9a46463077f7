// Tab completion of commands, options and config keys.
#include <algorithm>

#include "megatron_core/support/text.h"
#include "tools/cli/command.h"
#include "training/config/key_reference.h"

namespace braid::cli {

std::vector<std::string> complete(const Commands& commands, const std::vector<std::string>& words,
                                  const Families& families) {
  const std::string& start = words.back();
  const bool has_config =
      words.size() > 2 && std::any_of(words.begin() + 1, words.end() - 1, [](const std::string& word) {
        return !word.starts_with('-') && !parse_number(word);
      });
  std::vector<std::string> found;
  for (const auto& command : commands) {
    if (words.size() == 1) found.push_back(command->name);
    if (words.size() == 1 || command->name != words.front()) continue;
    if (!start.starts_with('-'))
      return command->takes_config && has_config ? complete_key(start, families) : found;
    for (const Argument& argument : command->arguments) found.push_back(argument.name);
  }
  if (start.starts_with('-')) found.emplace_back("--help");
  std::erase_if(found, [&](const std::string& word) { return !word.starts_with(start); });
  return found;
}

}  // namespace braid::cli
