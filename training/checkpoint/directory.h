// A run's folder of checkpoints. Only a whole one ever has a checkpoint's name.
#pragma once

#include "megatron_core/io/console.h"
#include "training/checkpoint/checkpoint.h"

namespace braid::checkpoint {

class CheckpointDirectory {
 public:
  enum class Damaged { PassOver, SetAside };  // only the run that holds the lock may move one

  CheckpointDirectory(std::string folder, Console& console) : folder_(std::move(folder)), console_(console) {}

  std::string path_of(int64_t step) const;
  // Where a checkpoint lies while it is being written or removed.
  std::string partial_path_of(int64_t step) const { return path_of(step) + ".partial-"; }

  // By their manifests alone, newest first. One whose manifest cannot be read is left out.
  std::vector<Manifest> list() const;
  bool is_empty() const { return steps().empty(); }

  // The first that is whole, or null. Each that is not is named on the console. One that cannot be read just
  // now, or is of a newer format, is not damaged, and is refused.
  CheckpointPointer open_newest(Damaged damaged) const { return open_first(steps(), damaged); }
  CheckpointPointer open_best(Damaged damaged) const { return open_first(steps_by_merit(), damaged); }

  // Leaves the newest and that many of the best; all if it is negative.
  void prune(int64_t keep_best) const;

 private:
  std::vector<int64_t> steps() const;  // newest first
  std::vector<int64_t> steps_by_merit() const;
  CheckpointPointer open_first(const std::vector<int64_t>& steps, Damaged damaged) const;

  std::string folder_;
  Console& console_;
};

// Renames a file or folder to `name`, or to that with a number if it is taken. Returns the new path.
std::string set_aside(const std::string& path, const std::string& name);

}  // namespace braid::checkpoint
