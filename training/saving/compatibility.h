// Whether a checkpoint, or a finished run, belongs to the run that a config describes.
#pragma once

#include "training/checkpoint/checkpoint.h"
#include "training/setup/run.h"

namespace braid::checkpoint {

inline constexpr std::string_view kUseAnotherFolder =
    "Give this run a folder of its own, with name=NAME or exp_manager.explicit_log_dir=DIR";

// Computing the fingerprints reads all the weights of a restored base. The data has been hashed already.
Fingerprints fingerprints_of(const Run& run);

bool has_same_data(const Fingerprints& saved, const Run& run);

// A line for each change since the run that wrote `config_path` that would alter what is computed. `saved`
// has that run's fingerprints, if it recorded any.
std::string changes_since(const std::string& config_path, const std::optional<Fingerprints>& saved,
                          const Run& run, const Fingerprints& fingerprints);

// A line for each data setting that has changed since the run that wrote `config_path`, except for the keys
// that choose the training examples.
std::string validation_changes_since(const std::string& config_path, const Run& run);

// Both functions refuse a checkpoint that does not fit the run, and show the difference. `require_resumable`
// also prints the settings that change from the next step on.
void require_same_model(const Checkpoint& checkpoint, const Run& run);
void require_resumable(const Checkpoint& checkpoint, const Run& run, const Fingerprints& fingerprints,
                       Console& console);

// Refuses on a process of a launcher's job whose inputs differ from the leader's.
void require_same_inputs(const Job& job, const Fingerprints& fingerprints);
void require_same_inputs(const Run& run);  // for a command that needs no fingerprints otherwise

}  // namespace braid::checkpoint
