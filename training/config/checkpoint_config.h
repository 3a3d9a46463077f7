// The settings for saving and resuming, and for stopping before the run has reached its full length.
#pragma once

#include "megatron_core/config/schema.h"
#include "megatron_core/support/range.h"

namespace braid {

struct CheckpointConfig {
  bool enabled = true;
  bool resume = true;
  bool may_start_afresh = true;
  std::optional<std::string> resume_from;
  int64_t interval = 0;
  int64_t keep_best = 2;
  int64_t keep_last = 2;
  int64_t keep_interval = 0;
  bool final_is_best = false;
  bool in_background = false;
  std::string monitor = "val_loss";
  std::optional<std::string> mode;

  void declare(const config::Section& manager);
  void check() const;
  bool is_milestone(int64_t step) const { return keep_interval > 0 && step % keep_interval == 0; }
  bool monitors_exact_match() const { return monitor != "val_loss"; }
};

struct StoppingConfig {
  std::optional<std::string> max_time;
  bool early = false;
  double min_delta = 0.001;
  int64_t patience = 10;
  bool verbose = false;
  bool strict = false;
  std::string monitor = "val_loss";
  std::string mode = "min";

  void declare(const config::Section& root, const config::Condition& saves);
  // max_time in seconds, or infinity if it is unset. Refuses a max_time that is not a time.
  double seconds_allowed() const;
};

}  // namespace braid
