// One rank's side of writing checkpoints. Each rank writes its own part; rank 0 then publishes the whole.
#pragma once

#include <future>

#include "megatron_core/support/timeline.h"
#include "training/checkpoint/directory.h"
#include "training/engine.h"
#include "training/setup/run.h"

namespace braid::checkpoint {

// Every rank makes every call. An error of the writing surfaces in one of them.
class Saver : Pinned {
 public:
  Saver(const Run& run, const Fingerprints& fingerprints, const CheckpointDirectory& directory,
        const RankContext& context, Console& console);

  // With async_save it returns once the state is copied.
  void save(Engine& engine, const Progress& progress);
  // Between steps: if all parts are written, has them published.
  void poll();
  // Returns when the last checkpoint is published.
  void finish();

 private:
  void collect_parts();
  void publish_parts(const Manifest& manifest, const std::vector<uint64_t>& part_sums, double waited) const;

  const Run& run_;
  const CheckpointDirectory& directory_;
  RankContext context_;
  Console& console_;
  Manifest manifest_;  // of the checkpoint under way
  double waited_ = 0;  // seconds that training has lost to it
  // Each block's values, for a save in the background. They are kept for the next: fresh pages are costly.
  std::vector<std::vector<float>> copy_;
  // Last, so that their threads end before anything that they use.
  std::future<uint64_t> part_;  // its checksum
  std::future<void> publication_;
};

}  // namespace braid::checkpoint
