#include "training/run_folder.h"

#include "megatron_core/config/yaml.h"

namespace braid {
namespace {

constexpr std::string_view kAdvice =
    "Give this run a folder of its own, with name=NAME or exp_manager.explicit_log_dir=DIR";

void list_differences(const config::Value& before, const config::Value& now, const std::string& path,
                      std::string& lines) {
  for (const config::Value& item : now.items) {
    const config::Value* earlier = before.child(item.key);
    const std::string item_path = config::join_path(path, item.key);
    if (earlier == nullptr || item_path == "name" || item_path == "exp_manager") continue;
    if (item.kind == config::Value::Kind::Map) {
      list_differences(*earlier, item, item_path, lines);
    } else if (earlier->describe() != item.describe()) {
      lines += fmt::format("\n  {} was {}, and is now {}", item_path, earlier->describe(), item.describe());
    }
  }
}

}  // namespace

RunFolder::RunFolder(const Run& run) : paths_{run.config.output.folder()} {
  make_folders(paths_.folder);
  lock_ = std::make_unique<File>(paths_.folder, File::Mode::Read);
  if (!lock_->try_lock()) refuse("another run is writing to {}. {}", paths_.folder, kAdvice);
  if (is_finished()) {
    require_same_settings(run);
    return;
  }
  // Every run writes both files at its start, so a lone config.yaml is someone's own.
  if (path_exists(paths_.config()) && !path_exists(paths_.metrics())) {
    refuse("{} was not written by a run, and would be overwritten. {}", paths_.config(), kAdvice);
  }
  const File metrics(paths_.metrics(), File::Mode::Create);
  write_file(paths_.config(), run.resolved_yaml);
}

void RunFolder::require_same_settings(const Run& run) const {
  if (!path_exists(paths_.config()))
    refuse("{} is there already, from something else. {}", paths_.final_model(), kAdvice);
  std::string differences;
  list_differences(config::load_yaml(paths_.config()), config::parse_yaml(run.resolved_yaml, ""), "",
                   differences);
  if (!differences.empty())
    refuse("{} holds a finished run with other settings. {}.{}", paths_.folder, kAdvice, differences);
}

}  // namespace braid
