// Writing a run's result: the whole model, or on a frozen base the adapter alone.
#pragma once

#include "megatron_core/module/weights_hash.h"
#include "models/hf/model_writer.h"
#include "training/checkpoint/parts.h"
#include "training/setup/run.h"

namespace braid {

// Whether the job's processes share the writing of the result, each taking some of its files. They read the
// weights from the ranks' parts. An adapter is small, and rank 0 collects it.
bool is_written_together(const Run& run);

// The sink that takes the trained tensors. The result's folder appears, complete, when `finish` is called.
// Where the result is written together, every process has a FinalModel, and fills it with `copy_from`.
class FinalModel final : public TensorSink {
 public:
  FinalModel(const Run& run, std::string folder);

  void write(const Piece& piece, std::span<const float> values) override;
  // Fills the sink from stored weights, such as a checkpoint's.
  void copy_from(const WeightSource& weights);
  void finish();
  // On the leader, after `finish`.
  WeightsHash hash() const { return hash_; }

 private:
  bool takes(const LogicalTensor& tensor) const { return !model_ || model_->takes(tensor.name); }

  const Run& run_;
  Job writers_;
  std::string folder_;
  std::unique_ptr<hf::ModelWriter> model_;
  HostTensors adapter_;
  WeightsHash hash_;
  int64_t unwritten_ = 0;  // trained values
};

// The masters of a run without checkpoints, in parts that last until the result is written.
class SpilledMasters final : public WeightSource {
 public:
  // Every rank, each a process of the job, writes its part.
  SpilledMasters(const Optimizer& optimizer, const std::string& final_folder, const Job& job,
                 const RankContext& context);

  void read(const ParameterSpec& /*spec*/, const Piece& piece, std::span<float> values) const override {
    parts_->read(kMasters, piece, values);
  }

 private:
  std::optional<RemoveOnExit> folder_;  // on the leader
  std::unique_ptr<checkpoint::Parts> parts_;
};

}  // namespace braid
