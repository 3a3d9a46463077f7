#include "training/setup/chat_date.h"

#include <algorithm>
#include <filesystem>

#include "megatron_core/support/text.h"
#include "megatron_core/text/chat/date.h"
#include "training/config/run_paths.h"

namespace braid {
namespace {

// A run of the first encoding did not store its date, but its files of events are named for their times.
std::time_t start_of_run(const RunConfig& config) {
  constexpr std::string_view kEvents = "events.out.tfevents.";
  std::time_t start = std::time(nullptr);
  if (!config.examples.is_first_encoding()) return start;
  std::error_code absent;
  for (const auto& file :
       std::filesystem::directory_iterator(RunPaths{config.output.folder()}.events(), absent)) {
    if (const std::string name = file.path().filename(); name.starts_with(kEvents))
      start = std::min(start,
                       parse_integer(split(name.substr(kEvents.size()) + ".", '.').front()).value_or(start));
  }
  return start;
}

}  // namespace

void settle_chat_date(RunConfig& config, const Tokenizer& tokenizer) {
  FinetuningDataConfig& examples = config.examples;
  if (!examples.is_used() || examples.chat_date || config.tuning.tasks.is_used()) return;
  std::string sources = examples.chat_template.value_or(tokenizer.parts().chat_template.value_or(""));
  for (const auto& [name, source] : tokenizer.parts().named_chat_templates) sources += source;
  if (sources.find("strftime_now") != std::string::npos)
    examples.chat_date = chat::today(start_of_run(config));
}

}  // namespace braid
