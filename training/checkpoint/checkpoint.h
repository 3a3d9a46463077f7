// A checkpoint, checked and open for any layout to read.
#pragma once

#include <memory>

#include "megatron_core/io/crew.h"
#include "parallel/job/job.h"
#include "training/checkpoint/parts.h"

namespace braid::checkpoint {

class Checkpoint : Pinned {
 public:
  struct CheckedByLeader {};

  // The crew checks every file against its checksum, once. Refuses a damaged checkpoint, and says what is
  // wrong.
  explicit Checkpoint(std::string folder, const Crew& crew = {});
  Checkpoint(std::string folder, CheckedByLeader);

  const std::string& folder() const { return folder_; }
  std::string config_path() const { return folder_ + "/" + kConfigFile; }
  const Manifest& manifest() const { return manifest_; }

  bool holds(const std::string& tensor) const { return manifest_.state.contains(tensor); }
  // `kind` is a name of the optimizer's state, as in StateBlock.
  void read(const std::string& kind, const Piece& piece, std::span<float> values) const {
    parts_.read(kind, piece, values);
  }

 private:
  std::string folder_;
  Manifest manifest_;
  Parts parts_;
};

using CheckpointPointer = std::shared_ptr<const Checkpoint>;

// Every process of the job calls this, and gets the checkpoint that `open` gives on the leader, or null. The
// other processes share the checking of it.
CheckpointPointer open_on_all(const Job& job, const std::function<CheckpointPointer(const Crew&)>& open);

// One kind of a checkpoint's state (the masters, or one moment) as a source of tensors. Tensors that the
// checkpoint lacks, because they did not train, come from `frozen`.
class SavedState final : public WeightSource {
 public:
  SavedState(CheckpointPointer checkpoint, std::string kind,
             std::shared_ptr<const WeightSource> frozen = nullptr)
      : WeightSource(frozen.get()),
        checkpoint_(std::move(checkpoint)),
        kind_(std::move(kind)),
        frozen_(std::move(frozen)) {}

  void read(const ParameterSpec& spec, const Piece& piece, std::span<float> values) const override;

 private:
  CheckpointPointer checkpoint_;
  std::string kind_;
  std::shared_ptr<const WeightSource> frozen_;
};

}  // namespace braid::checkpoint
