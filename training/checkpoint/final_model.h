// Writing a run's result: the whole model, or on a frozen base the adapter alone.
#pragma once

#include "models/hf/model_writer.h"
#include "training/setup/run.h"

namespace braid {

// The folder appears, whole, in `finish`.
class FinalModel {
 public:
  FinalModel(const Run& run, std::string folder);

  // Takes the tensors that have trained.
  TensorSink& sink() { return model_ ? static_cast<TensorSink&>(*model_) : adapter_; }
  // Fills that from files.
  void copy_from(const WeightSource& weights);
  void finish();

 private:
  const Run& run_;
  std::string folder_;
  std::unique_ptr<hf::ModelWriter> model_;
  HostTensors adapter_;
};

}  // namespace braid
