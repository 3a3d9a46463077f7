// The folder that holds a run's results, and where a launch finds the run.
#pragma once

#include "training/checkpoint/compatibility.h"
#include "training/checkpoint/directory.h"

namespace braid {

struct RunPaths {
  std::string folder;

  std::string config() const { return folder + "/config.yaml"; }
  std::string metrics() const { return folder + "/metrics.jsonl"; }
  std::string events() const { return folder + "/tensorboard"; }
  std::string traces() const { return folder + "/traces"; }
  std::string checkpoints() const { return folder + "/checkpoints"; }
  std::string final_model() const { return folder + "/final"; }
};

// Holds the folder against other runs for as long as it lives. What a writer has left half done is cleared
// away at both ends.
class RunFolder : Pinned {
 public:
  RunFolder(const Run& run, Console& console);
  ~RunFolder() { remove_leftovers(); }

  // Whether final/ is this run's result. Refuses one from other settings, unless they go on from where it
  // ended.
  bool is_finished(const checkpoint::Fingerprints& fingerprints) const;
  // Makes the folder this run's, and returns the checkpoint to go on from, or null. Refuses one that does not
  // fit.
  // What was reported after it is dropped, so that each step stands once.
  checkpoint::CheckpointPointer begin(const checkpoint::Fingerprints& fingerprints) const;

 private:
  RunLength length_from(const checkpoint::Progress& progress) const;
  void require_whole_result() const;
  void remove_leftovers() const;

  const Run& run_;
  Console& console_;
  RunPaths paths_;
  checkpoint::CheckpointDirectory directory_;
  std::unique_ptr<File> lock_;
};

}  // namespace braid
