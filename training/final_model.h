// Writing a run's result: the whole model, or on a frozen base the adapter alone.
#pragma once

#include "distopt/optimizer.h"
#include "models/hf/model_writer.h"
#include "training/run.h"

namespace braid {

// The folder appears, whole, in `finish`.
class FinalModel {
 public:
  FinalModel(const Run& run, std::string folder);

  // Every rank calls this.
  void collect(Optimizer& optimizer);
  // In place of that: the weights of the whole model, from files.
  void copy_from(const WeightSource& weights);
  void finish();

 private:
  const Run& run_;
  std::string folder_;
  std::optional<hf::ModelWriter> model_;
  HostTensors adapter_;
};

}  // namespace braid
