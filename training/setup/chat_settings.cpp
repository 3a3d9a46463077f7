#include "training/setup/chat_settings.h"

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

void settle_chat_settings(RunConfig& config, const Tokenizer& tokenizer) {
  FinetuningDataConfig& examples = config.examples;
  if (!examples.is_used() || config.tuning.tasks.is_used()) return;
  std::string sources = examples.chat_template.value_or(tokenizer.parts().chat_template.value_or(""));
  for (const auto& [name, source] : tokenizer.parts().named_chat_templates) sources += source;
  const auto reads = [&](const std::string& name) { return sources.find(name) != std::string::npos; };
  if (!examples.chat_date && reads("strftime_now")) examples.chat_date = chat::today(start_of_run(config));
  for (const config::Value& variable : examples.chat_template_kwargs.items) {
    if (!reads(variable.key) && !examples.is_first_encoding())
      config::conflict({"model.data.chat_template_kwargs"},
                       "the chat template has no variable '{}'; correct its name, or remove it",
                       variable.key);
  }
}

}  // namespace braid
