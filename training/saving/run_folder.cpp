#include "training/saving/run_folder.h"

#include <filesystem>

#include "megatron_core/hub/nvidia_checkpoints.h"
#include "megatron_core/io/checksums.h"
#include "megatron_core/io/json.h"
#include "training/saving/metrics_file.h"
#include "training/saving/position.h"
#include "training/saving/rewind.h"

namespace braid {

using checkpoint::kUseAnotherFolder;

namespace {

// The command that began a branch also resumes it. Any other checkpoint than the newest would be passed over.
void require_branch_of(const std::string& named, const std::string& newest) {
  std::error_code ignored;
  if (std::filesystem::equivalent(newest, named, ignored) || has_origin(RunPaths{newest}.config(), named))
    return;
  refuse("resume_from_checkpoint is {}, and this folder's run has come to {} by another way. {}", named,
         newest, kUseAnotherFolder);
}

}  // namespace

RunFolder::RunFolder(const Run& run, Console& console)
    : run_(run),
      console_(console),
      paths_{run.config.output.folder()},
      directory_([this] { return paths_.checkpoints(); }, console) {
  make_folders(paths_.folder);
  paths_.followed = std::make_shared<FollowedFolder>(paths_.folder);
  if (!paths_.followed->try_lock())
    refuse("another run is writing to {}. {}", paths_.folder, kUseAnotherFolder);
  if (const auto file = paths_.foreign_file())
    refuse("{} was not written by a run, and would be overwritten. {}", *file, kUseAnotherFolder);
  remove_leftovers();
}

RunFolder::~RunFolder() {
  try {
    remove_leftovers();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a folder that is gone has no leftovers
  }
}

// The first release kept fingerprints in checkpoints alone.
std::optional<checkpoint::Fingerprints> RunFolder::fingerprints_of_result(
    const std::optional<checkpoint::Manifest>& newest) const {
  std::optional<checkpoint::Fingerprints> found;
  if (newest) return newest->fingerprints;
  if (const std::string path = paths_.fingerprints(); path_exists(path))
    reading(path, [&] { found = checkpoint::parse_fingerprints(load_json(path)); });
  return found;
}

bool RunFolder::is_finished(const checkpoint::Fingerprints& fingerprints) const {
  if (!path_exists(paths_.final_model()) || checkpoint::rewind_step(run_.config, paths_, directory_))
    return false;
  if (!path_exists(paths_.config()))
    refuse("{} is there already, from something else. {}", paths_.final_model(), kUseAnotherFolder);
  const std::vector<checkpoint::Manifest> saved = directory_.list();
  const auto newest = saved.empty() ? std::nullopt : std::optional(saved.front());
  const std::string changes =
      changes_since(paths_.config(), fingerprints_of_result(newest), run_, fingerprints);
  if (changes.empty()) {
    if (const auto& named = run_.config.checkpoints.resume_from;
        named && newest && !has_origin(paths_.config(), *named))
      require_branch_of(*named, directory_.path_of(newest->progress.step));
    require_whole_result();
    return true;
  }
  if (newest)
    checkpoint::require_skips_ahead(run_.config, directory_.path_of(newest->progress.step),
                                    newest->progress.step);
  if (newest && length_from(*newest).steps() > last_reported_step(paths_.metrics()) &&
      !newest->progress.stops_early(run_.config.stopping)) {
    return false;
  }
  refuse("{} holds a finished run with other settings. {}.{}", paths_.folder, kUseAnotherFolder, changes);
}

void RunFolder::require_whole_result() const {
  try {
    for (const char* name : {"/model.safetensors", "/adapter_model.safetensors"})
      check_weights(paths_.final_model() + name);
  } catch (const InputError& error) {
    refuse("{}. Or move {} away, and this command writes it again", error.what(), paths_.final_model());
  }
}

RunLength RunFolder::length_from(const checkpoint::Manifest& saved) const {
  return checkpoint::position_after(saved, run_).length;
}

// The checkpoint to go on from, or null.
checkpoint::CheckpointPointer RunFolder::open_origin(bool rewinds, const Crew& crew) const {
  const std::optional<std::string>& named = run_.config.checkpoints.resume_from;
  if (!rewinds) {
    auto newest = directory_.open_newest(checkpoint::CheckpointDirectory::Damaged::SetAside, crew);
    if (named && newest) require_branch_of(*named, newest->folder());
    if (const auto own = named ? directory_.step_named_by(*named) : std::nullopt;
        own && newest && *own < newest->manifest().progress.step)
      console_.line(
          fmt::format("note: the run has been rewound to step {} before, so it goes on from its newest "
                      "checkpoint. To go back again, give a new name",
                      *own));
    if (newest || path_exists(paths_.final_model())) return newest;
  }
  if (!named) return nullptr;
  refuse_nvidia_checkpoint(*named);
  if (!checkpoint::has_manifest(*named))
    refuse(
        "resume_from_checkpoint is {}, and must be a checkpoint of braid's, such as "
        "runs/NAME/checkpoints/step-00000500",
        *named);
  const auto own = directory_.step_named_by(*named);
  return std::make_shared<const checkpoint::Checkpoint>(own ? directory_.path_of(*own) : *named, crew);
}

checkpoint::CheckpointPointer RunFolder::begin(const checkpoint::Fingerprints& fingerprints,
                                               const Crew& crew) const {
  const CheckpointConfig& config = run_.config.checkpoints;
  const bool had_checkpoints = !directory_.is_empty();
  if (!config.resume && had_checkpoints)
    refuse("{} has checkpoints, and exp_manager.resume_if_exists is false. {}", paths_.folder,
           kUseAnotherFolder);
  const std::optional<int64_t> rewound_to = checkpoint::rewind_step(run_.config, paths_, directory_);
  auto newest = open_origin(rewound_to.has_value(), crew);
  const bool has_result = path_exists(paths_.final_model()) && !rewound_to;
  if (newest) {
    checkpoint::require_skips_ahead(run_.config, newest->folder(), newest->manifest().progress.step);
    require_resumable(*newest, run_, fingerprints, console_);
    if (length_from(newest->manifest()).is_exceeded())
      refuse(
          "{} is past trainer.max_steps, max_epochs or max_tokens; trainer.max_steps={} ends the run there. "
          "To start again: {}",
          newest->folder(), newest->manifest().progress.step, kUseAnotherFolder);
  } else if (has_result || (config.resume && !config.may_start_afresh)) {
    refuse("{} has no whole checkpoint to go on from", paths_.folder);
  } else if (had_checkpoints && path_exists(paths_.metrics())) {
    const std::string copy = temporary_name(paths_.metrics());
    write_file(copy, MappedFile(paths_.metrics()).bytes());
    checkpoint::set_aside(copy, paths_.metrics() + ".damaged");
    console_.line("warning: no whole checkpoint is left, so the run starts again");
  }
  if (rewound_to) {
    console_.line(fmt::format("rewinding to step {}; all that came after it is kept in {}", *rewound_to,
                              checkpoint::set_aside_after(*rewound_to, paths_, directory_)));
  }
  // A final/ always means that the config.yaml beside it has been run to its end, so an earlier final/ is set
  // aside before config.yaml is rewritten.
  if (has_result) {
    const std::string name =
        fmt::format("{}-step-{:08}", paths_.final_model(), last_reported_step(paths_.metrics()));
    console_.line("the earlier result is kept as " + checkpoint::set_aside(paths_.final_model(), name));
  }
  drop_steps_after(paths_.metrics(), newest ? newest->manifest().progress.step : -1);
  save_json(paths_.fingerprints(), checkpoint::fingerprints_as_json(fingerprints));
  write_file(paths_.config(), run_.resolved_yaml);
  return newest;
}

void RunFolder::remove_leftovers() const {
  namespace fs = std::filesystem;
  std::error_code ignored;
  for (const std::string& folder : {paths_.root(), paths_.checkpoints()}) {
    for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(folder, ignored), {})) {
      const std::string name = path.filename();
      const std::string stem = name.substr(0, name.find(".partial-"));
      const bool is_ours = stem == "final" || stem == "launch" || stem == "config.yaml" ||
                           stem == "metrics.jsonl" || stem == "fingerprints.json" ||
                           stem == "reference_scores.bin" || stem.starts_with("step-");
      if (stem != name && is_ours) fs::remove_all(path, ignored);
    }
  }
}

}  // namespace braid
