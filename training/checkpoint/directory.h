// A run's folder of checkpoints. A checkpoint gets its final name only when it is complete.
#pragma once

#include "megatron_core/io/console.h"
#include "training/checkpoint/checkpoint.h"

namespace braid::checkpoint {

class CheckpointDirectory {
 public:
  // Only the run that holds the run folder's lock may set a damaged checkpoint aside.
  enum class Damaged { PassOver, SetAside };

  // `folder` says where the checkpoints are at the time of each use.
  CheckpointDirectory(std::function<std::string()> folder, Console& console)
      : folder_(std::move(folder)), console_(console) {}
  CheckpointDirectory(const std::string& folder, Console& console)
      : CheckpointDirectory([folder] { return folder; }, console) {}

  std::string path_of(int64_t step) const;
  // Where a checkpoint lies while it is being written or removed.
  std::string partial_path_of(int64_t step) const { return path_of(step) + ".partial-"; }

  // The step whose checkpoint `path` names in this folder, in any spelling, whether or not it is there.
  std::optional<int64_t> step_named_by(const std::string& path) const;
  std::vector<int64_t> steps() const;  // newest first

  // The checkpoints' manifests without their tensors, newest first; no other file is checked. A checkpoint
  // whose manifest cannot be read is left out.
  std::vector<Manifest> list() const;
  bool is_empty() const { return steps().empty(); }

  // The newest, or the best, undamaged checkpoint; null if there is none. Each damaged checkpoint on the way
  // is named on the console. A checkpoint that cannot be read just now, or has a newer format, does not count
  // as damaged: it is refused.
  CheckpointPointer open_newest(Damaged damaged, const Crew& crew = {}) const {
    return open_first(steps(), damaged, crew);
  }
  CheckpointPointer open_best(Damaged damaged, const Crew& crew = {}) const {
    return open_first(steps_by_merit(), damaged, crew);
  }

  // Removes all checkpoints but the best, the newest, the milestones, the end of each data stage, and the one
  // that the run was rewound to. Other files that someone has put into one stay, in NAME.pruned, and are
  // named on the console.
  void prune(const CheckpointConfig& config) const;

 private:
  std::vector<int64_t> steps_by_merit() const;
  void remove(int64_t step) const;
  CheckpointPointer open_first(const std::vector<int64_t>& steps, Damaged damaged, const Crew& crew) const;

  std::function<std::string()> folder_;
  Console& console_;
  // The manifests that `list` has read, without their tensors. A checkpoint never changes while it has its
  // name.
  mutable std::map<int64_t, Manifest> listed_;
};

// `name`, with a number appended if it is taken.
std::string unused_name(const std::string& name);
// Renames a file or folder to the unused name for `name`. Returns the new path.
std::string set_aside(const std::string& path, const std::string& name);

}  // namespace braid::checkpoint
