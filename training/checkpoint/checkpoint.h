// A checkpoint, checked and open for any layout to read.
#pragma once

#include <deque>
#include <memory>

#include "distopt/optimizer.h"
#include "megatron_core/io/safetensors.h"
#include "training/checkpoint/manifest.h"

namespace braid::checkpoint {

class Checkpoint : Pinned {
 public:
  enum class Bytes { Unchecked, CheckedByLeader };

  // Checks every file against its checksum, unless the leading process already has. Refuses a damaged
  // checkpoint, and says what is wrong.
  explicit Checkpoint(std::string folder, Bytes bytes = Bytes::Unchecked);

  const std::string& folder() const { return folder_; }
  std::string config_path() const { return folder_ + "/" + kConfigFile; }
  const Manifest& manifest() const { return manifest_; }

  bool holds(const std::string& tensor) const { return blocks_.contains({kMasters, tensor}); }
  // `kind` is a name of the optimizer's state, as in StateBlock. Only the
  // stored blocks that overlap `piece` are read.
  void read(const std::string& kind, const Piece& piece, std::span<float> values) const;

 private:
  struct StoredBlock {
    const SafetensorsReader* part;
    std::string key;
    Block place;
  };

  void index(const SafetensorsReader& part);
  void require_whole_tensors() const;

  std::string folder_;
  Manifest manifest_;
  std::deque<SafetensorsReader> parts_;
  std::map<std::pair<std::string, std::string>, std::vector<StoredBlock>> blocks_;  // by kind and tensor
};

using CheckpointPointer = std::shared_ptr<const Checkpoint>;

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
