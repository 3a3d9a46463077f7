// Writing a run's result: the whole model, or on a frozen base the adapter alone.
#pragma once

#include "megatron_core/module/weights_hash.h"
#include "models/hf/model_writer.h"
#include "training/setup/run.h"

namespace braid {

// The sink that takes the trained tensors. The result's folder appears, complete, when `finish` is called.
class FinalModel final : public TensorSink {
 public:
  FinalModel(const Run& run, std::string folder);

  void write(const Piece& piece, std::span<const float> values) override;
  // Fills the sink from stored weights, such as a checkpoint's.
  void copy_from(const WeightSource& weights);
  void finish();
  WeightsHash hash() const { return hash_; }

 private:
  const Run& run_;
  std::string folder_;
  std::unique_ptr<hf::ModelWriter> model_;
  HostTensors adapter_;
  WeightsHash hash_;
  int64_t unwritten_ = 0;  // trained values
};

}  // namespace braid
