// The run folder: where a run's results go, and where a later launch finds the run to resume it.
#pragma once

#include "training/checkpoint/directory.h"
#include "training/config/run_paths.h"
#include "training/saving/compatibility.h"

namespace braid {

// A RunFolder locks the folder against other runs for as long as it lives, and refuses one with files that a
// run would overwrite and did not write. Its constructor and destructor both remove files that a writer left
// half written.
class RunFolder : Pinned {
 public:
  RunFolder(const Run& run, Console& console);
  ~RunFolder();

  const RunPaths& paths() const { return paths_; }

  // Whether final/ is this run's result. Refuses a final/ from other settings, unless the new settings
  // continue the run past where it ended.
  bool is_finished(const checkpoint::Fingerprints& fingerprints) const;
  // Takes the folder for this run, and returns the checkpoint to resume from, or null. Refuses a checkpoint
  // that does not fit the run. A rewind sets the later checkpoints aside. Metrics of later steps than the
  // checkpoint's are dropped, so that each step is reported once.
  checkpoint::CheckpointPointer begin(const checkpoint::Fingerprints& fingerprints, const Crew& crew) const;

 private:
  checkpoint::CheckpointPointer open_origin(bool rewinds, const Crew& crew) const;
  RunLength length_from(const checkpoint::Manifest& saved) const;
  std::optional<checkpoint::Fingerprints> fingerprints_of_result(
      const std::optional<checkpoint::Manifest>& newest) const;
  void require_whole_result() const;
  void remove_leftovers() const;

  const Run& run_;
  Console& console_;
  RunPaths paths_;
  checkpoint::CheckpointDirectory directory_;
};

}  // namespace braid
