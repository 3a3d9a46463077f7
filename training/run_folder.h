// The folder that holds a run's results.
#pragma once

#include "megatron_core/io/file.h"
#include "training/run.h"

namespace braid {

// Holds the folder against other runs for as long as it lives.
class RunFolder {
 public:
  // Refuses a folder whose finished run had other settings. Otherwise the run is finished, or starts afresh.
  explicit RunFolder(const Run& run);

  bool is_finished() const { return path_exists(final_path()); }
  std::string metrics_path() const { return path_ + "/metrics.jsonl"; }
  std::string final_path() const { return path_ + "/final"; }

 private:
  void require_same_settings(const Run& run) const;
  std::string config_path() const { return path_ + "/config.yaml"; }

  std::string path_;
  std::unique_ptr<File> lock_;
};

}  // namespace braid
