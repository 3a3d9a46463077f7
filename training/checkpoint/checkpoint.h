// A checkpoint, checked and open for any layout to read.
#pragma once

#include <deque>
#include <memory>

#include "megatron_core/io/safetensors.h"
#include "training/checkpoint/manifest.h"

namespace braid::checkpoint {

class Checkpoint : Pinned {
 public:
  enum class Bytes { Unchecked, CheckedByLeader };

  // Reads every byte, unless another process has. Refuses a checkpoint that is damaged, and says how.
  explicit Checkpoint(std::string folder, Bytes bytes = Bytes::Unchecked);

  const std::string& folder() const { return folder_; }
  std::string config_path() const { return folder_ + "/" + kConfigFile; }
  const Manifest& manifest() const { return manifest_; }

  bool holds(const std::string& tensor) const { return blocks_.contains({0, tensor}); }
  // `kind` is a StateBlock's. It touches only the blocks that the piece overlaps.
  void read(int kind, const Piece& piece, std::span<float> values) const;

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
  std::map<std::pair<int, std::string>, std::vector<StoredBlock>> blocks_;  // by kind and tensor
};

using CheckpointPointer = std::shared_ptr<const Checkpoint>;

// One kind of a checkpoint's state. The tensors that did not train come from `frozen`.
class SavedState final : public WeightSource {
 public:
  SavedState(CheckpointPointer checkpoint, int kind, std::shared_ptr<const WeightSource> frozen = nullptr)
      : checkpoint_(std::move(checkpoint)), kind_(kind), frozen_(std::move(frozen)) {}

  void read(const ParameterSpec& spec, const Piece& piece, std::span<float> values) const override;

 private:
  CheckpointPointer checkpoint_;
  int kind_;
  std::shared_ptr<const WeightSource> frozen_;
};

}  // namespace braid::checkpoint
