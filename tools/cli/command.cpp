#include "tools/cli/command.h"

#include <filesystem>

#include "megatron_core/io/file.h"
#include "training/config/settings.h"
#include "training/engine/accelerator.h"

namespace braid::cli {

// The job is joined before the config is read, so that only one process reports a mistake in the config.
std::unique_ptr<Settings> ConfigCommand::read_settings(HeldOut held_out) const {
  *processes = Job::join_launched();
  if (const std::string inside = config_path_ + "/config.yaml"; path_exists(inside))
    refuse("{} is a folder; give its config, {}", config_path_, inside);
  auto settings = std::make_unique<Settings>(config_path_, overrides_, families, held_out);
  // New processes could not read a piped config again, so with a piped config the ranks stay threads.
  if (std::error_code ignored;
      processes->is_alone() && std::filesystem::is_regular_file(config_path_, ignored))
    *processes = start_job_for_gpus(settings->config);
  return settings;
}

}  // namespace braid::cli
