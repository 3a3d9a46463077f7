#include "parallel/layout.h"

#include <algorithm>

namespace braid {
namespace {

constexpr int kRankLimit = 4097;  // rank threads in one process

}  // namespace

void Layout::declare(const config::Section& root) {
  root.section("trainer")
      .key("devices", devices,
           "Ranks. Those that tensor and pipeline parallelism leave over are data parallel.")
      .at_least(1)
      .below(kRankLimit);
  const config::Section model = root.section("model");
  model.key("tensor_model_parallel_size", tensor_size, "Ranks that share each layer.")
      .at_least(1)
      .below(kRankLimit);
  model.key("pipeline_model_parallel_size", pipeline_size, "Stages that the layers are divided into.")
      .at_least(1)
      .below(kRankLimit);
  model.key("sequence_parallel", sequence_parallel,
            "Also split norms, dropout and residuals over the tensor ranks.");
}

void Layout::check() const {
  const int copy = tensor_size * pipeline_size;
  if (devices % copy == 0) return;
  config::conflict(
      {"trainer.devices", "model.tensor_model_parallel_size", "model.pipeline_model_parallel_size"},
      "one copy of the model takes tensor {} x pipeline {} = {} ranks, which does not divide {}; "
      "the nearest valid choice is trainer.devices={}",
      tensor_size, pipeline_size, copy, devices, std::max(1, (devices + copy / 2) / copy) * copy);
}

}  // namespace braid
