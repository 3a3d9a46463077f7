// Writing a run's result: the whole model, or on a frozen base the adapter alone.
#pragma once

#include "models/hf/model_writer.h"
#include "training/setup/run.h"

namespace braid {

// The result's folder appears, complete, when `finish` is called.
class FinalModel {
 public:
  FinalModel(const Run& run, std::string folder);

  // The sink that takes the trained tensors.
  TensorSink& sink() { return model_ ? static_cast<TensorSink&>(*model_) : adapter_; }
  // Fills the sink from stored weights, such as a checkpoint's.
  void copy_from(const WeightSource& weights);
  void finish();

 private:
  const Run& run_;
  std::string folder_;
  std::unique_ptr<hf::ModelWriter> model_;
  HostTensors adapter_;
};

}  // namespace braid
