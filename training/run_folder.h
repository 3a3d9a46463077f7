// The folder that holds a run's results.
#pragma once

#include "megatron_core/io/file.h"
#include "training/run.h"

namespace braid {

struct RunPaths {
  std::string folder;

  std::string config() const { return folder + "/config.yaml"; }
  std::string metrics() const { return folder + "/metrics.jsonl"; }
  std::string final_model() const { return folder + "/final"; }
};

// Holds the folder against other runs for as long as it lives.
class RunFolder {
 public:
  // Refuses a folder whose finished run had other settings. Otherwise the run is finished, or starts afresh.
  explicit RunFolder(const Run& run);

  const RunPaths& paths() const { return paths_; }
  bool is_finished() const { return path_exists(paths_.final_model()); }

 private:
  void require_same_settings(const Run& run) const;

  RunPaths paths_;
  std::unique_ptr<File> lock_;
};

}  // namespace braid
