#include "training/checkpoint/directory.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "megatron_core/io/checksums.h"
#include "megatron_core/io/read_error.h"
#include "megatron_core/support/lists.h"
#include "megatron_core/support/text.h"

namespace braid::checkpoint {
namespace {

// The names of the files that braid wrote. Without a checkpoint's checksums, none is known.
std::vector<std::string> own_files(const std::string& checkpoint) {
  try {
    auto names = transformed(read_checksums(checkpoint), &Checksums::value_type::first);
    names.emplace_back(kChecksumsFile);
    return names;
  } catch (const InputError&) {
    return {};
  }
}

std::optional<int64_t> step_in_name(const std::filesystem::path& path) {
  const std::string name = path.filename();
  return parse_integer(name.substr(name.find('-') + 1));
}

}  // namespace

std::string CheckpointDirectory::path_of(int64_t step) const {
  return fmt::format("{}/step-{:08}", folder_(), step);
}

std::optional<int64_t> CheckpointDirectory::step_named_by(const std::string& path) const {
  const auto resolved = [](const std::string& name) {
    std::error_code unreachable;
    return std::filesystem::weakly_canonical(name.substr(0, name.find_last_not_of('/') + 1), unreachable);
  };
  const auto step = step_in_name(resolved(path));
  return step && resolved(path) == resolved(path_of(*step)) ? step : std::nullopt;
}

std::vector<int64_t> CheckpointDirectory::steps() const {
  std::vector<int64_t> steps;
  if (!is_folder(folder_())) return steps;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder_())) {
    const std::string name = path.filename();
    const auto step = step_in_name(path);
    if (step && folder_() + "/" + name == path_of(*step)) steps.push_back(*step);
  }
  std::ranges::sort(steps, std::greater<>());
  return steps;
}

std::vector<Manifest> CheckpointDirectory::list() const {
  std::vector<Manifest> all;
  for (const int64_t step : steps()) {
    try {
      if (!listed_.contains(step)) {
        Manifest manifest = read_manifest(path_of(step));
        if (manifest.progress.step != step) continue;
        manifest.tensors = std::vector<LogicalTensor>();
        manifest.state.clear();
        listed_.emplace(step, std::move(manifest));
      }
      all.push_back(listed_.at(step));
    } catch (const InputError&) {
      continue;  // the damage is reported when something opens the checkpoint
    }
  }
  return all;
}

// The best exact match comes first, if the newest checkpoint is ranked by that, and then the lowest val_loss.
// Checkpoints that were not validated on as many samples as the newest, and in its stage, come last. Of two
// equal checkpoints, the newer comes first.
std::vector<int64_t> CheckpointDirectory::steps_by_merit() const {
  std::vector<Progress> all;
  const std::vector<Manifest> manifests = list();
  for (const Manifest& manifest : manifests) {
    Progress& progress = all.emplace_back(manifest.progress);
    const bool is_comparable = progress.validation_samples == all.front().validation_samples &&
                               manifest.data_stage() == manifests.front().data_stage();
    if (!is_comparable) progress.val_loss.reset();
    if (!progress.val_loss || !all.front().best_exact_match) progress.exact_match.reset();
  }
  std::ranges::stable_sort(all, {}, [](const Progress& progress) {
    return std::pair(-progress.exact_match.value_or(-1), progress.val_loss.value_or(INFINITY));
  });
  return transformed(all, &Progress::step);
}

CheckpointPointer CheckpointDirectory::open_first(const std::vector<int64_t>& steps, Damaged damaged,
                                                  const Crew& crew) const {
  for (const int64_t step : steps) {
    const std::string path = path_of(step);
    try {
      auto checkpoint = std::make_shared<const Checkpoint>(path, crew);
      if (const int64_t own = checkpoint->manifest().progress.step; own != step)
        refuse("it holds step {}", own);
      return checkpoint;
    } catch (const NewerFormat&) {
      throw;
    } catch (const ReadError&) {
      throw;
    } catch (const InputError& error) {
      listed_.erase(step);
      const std::string outcome =
          damaged == Damaged::SetAside ? "set aside as " + set_aside(path, path + ".damaged") : "passed over";
      console_.line(
          fmt::format("warning: the checkpoint {} is damaged, and is {}: {}", path, outcome, error.what()));
    }
  }
  return nullptr;
}

void CheckpointDirectory::prune(const CheckpointConfig& config) const {
  if (config.keep_best < 0) return;
  const std::vector<Manifest> newest_first = list();
  const std::vector<int64_t> ranked = steps_by_merit();
  const int64_t best = std::max<int64_t>(config.keep_best, config.final_is_best ? 1 : 0);
  std::set<int64_t> kept(ranked.begin(), ranked.begin() + std::min(best, std::ssize(ranked)));
  if (const auto origin = config.resume_from ? step_named_by(*config.resume_from) : std::nullopt)
    kept.insert(*origin);
  for (int64_t place = 0; const Manifest& manifest : newest_first) {
    const int64_t step = manifest.progress.step;
    for (const DataStage& stage : manifest.stages) kept.insert(stage.steps_before);
    if (place++ >= config.keep_last && !config.is_milestone(step) && !kept.contains(step)) remove(step);
  }
}

// The folder loses its name first, so that a kill leaves no half of a checkpoint. A later launch deletes a
// partial folder whole, so one with other files takes another name.
void CheckpointDirectory::remove(int64_t step) const {
  namespace fs = std::filesystem;
  listed_.erase(step);
  const std::vector<std::string> own = own_files(path_of(step));
  std::set<std::string> others;
  for (const fs::path& file : fs::directory_iterator(path_of(step))) others.insert(file.filename());
  for (const std::string& name : own) others.erase(name);
  if (others.empty()) {
    const RemoveOnExit doomed(partial_path_of(step));
    return publish(path_of(step), doomed.path());
  }
  const fs::path kept = set_aside(path_of(step), path_of(step) + ".pruned");
  for (const std::string& name : own) fs::remove(kept / name);
  console_.line(fmt::format("note: {} is pruned; what its checksums do not list is kept in {}: {}",
                            path_of(step), kept.string(), join({others.begin(), others.end()}, ", ")));
}

std::string unused_name(const std::string& name) {
  std::string target = name;
  for (int number = 2; path_exists(target); ++number) target = fmt::format("{}-{}", name, number);
  return target;
}

std::string set_aside(const std::string& path, const std::string& name) {
  std::string target = unused_name(name);
  publish(path, target);
  return target;
}

}  // namespace braid::checkpoint
