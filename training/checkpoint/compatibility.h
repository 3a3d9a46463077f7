// Whether a checkpoint, or a finished run, belongs to the run that a config describes.
#pragma once

#include "training/checkpoint/checkpoint.h"
#include "training/setup/run.h"

namespace braid::checkpoint {

inline constexpr std::string_view kUseAnotherFolder =
    "Give this run a folder of its own, with name=NAME or exp_manager.explicit_log_dir=DIR";

// It reads all of a restored base, and the start of each source of data.
Fingerprints fingerprints_of(const Run& run);

// A line for each way in which a run would compute something else than that of a config.yaml did. `saved` is
// the newest manifest of that run, if there is one.
std::string changes_since(const std::string& config_path, const std::optional<Manifest>& saved,
                          const Run& run, const Fingerprints& fingerprints);

// The same for the settings of the data, but for which examples are trained on.
std::string validation_changes_since(const std::string& config_path, const Run& run);

// Each refuses a checkpoint that does not fit, and shows the difference. The second says on the console which
// settings change from here on.
void require_same_model(const Checkpoint& checkpoint, const Run& run);
void require_resumable(const Checkpoint& checkpoint, const Run& run, const Fingerprints& fingerprints,
                       Console& console);

}  // namespace braid::checkpoint
