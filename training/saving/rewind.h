// Going back to an earlier checkpoint of a run, within the run's own folder.
#pragma once

#include "training/checkpoint/directory.h"
#include "training/config/run_config.h"
#include "training/config/run_paths.h"

namespace braid::checkpoint {

// The step that this launch is to go back to, if resume_from_checkpoint names an earlier checkpoint of the
// run itself. A command rewinds once, and afterwards resumes, unless it skips a further step that the run has
// made since. Refuses a checkpoint that was not kept.
std::optional<int64_t> rewind_step(const RunConfig& config, const RunPaths& paths,
                                   const CheckpointDirectory& directory);

// Moves all that the run has made after `step` into a new folder within the run's, which is then a run folder
// of its own. Returns that folder.
std::string set_aside_after(int64_t step, const RunPaths& paths, const CheckpointDirectory& directory);

// Refuses a skip of a step that the run has trained on already, as its checkpoint in `folder` shows.
void require_skips_ahead(const RunConfig& config, const std::string& folder, int64_t steps_done);

}  // namespace braid::checkpoint
