#include "parallel/layout.h"

#include <algorithm>
#include <numeric>

namespace braid {

using config::OnResume;

namespace {

constexpr int kRankLimit = 4097;  // rank threads in one process
constexpr int kNodeLimit = 16385;

}  // namespace

void Layout::declare(const config::Section& root) {
  const config::Section trainer = root.section("trainer");
  trainer
      .key("devices", devices,
           "Ranks on each node; under mpirun or srun, by default all that the launcher starts. The ranks "
           "that tensor and pipeline parallelism leave over are data parallel.")
      .on_resume(OnResume::Free)
      .at_least(1)
      .below(kRankLimit);
  trainer.key("num_nodes", nodes, "The number of machines. More than one needs mpirun or srun.")
      .on_resume(OnResume::Free)
      .at_least(1)
      .below(kNodeLimit);
  const config::Section model = root.section("model");
  model.key("tensor_model_parallel_size", tensor_size, "Ranks that share each layer.")
      .on_resume(OnResume::Free)
      .at_least(1)
      .below(kRankLimit);
  model.key("pipeline_model_parallel_size", pipeline_size, "Stages that the layers are divided into.")
      .on_resume(OnResume::Free)
      .at_least(1)
      .below(kRankLimit);
  model
      .key(
          "virtual_pipeline_model_parallel_size", virtual_size,
          "Interleaving: each stage holds this many runs of layers, which shortens the pipeline's idle time.")
      .on_resume(OnResume::Free)
      .unused_if([this] { return pipeline_size == 1; }, "there is one stage")
      .at_least(1)
      .below(kRankLimit);
  model
      .choice(
          "pipeline_schedule", schedule,
          {{"1f1b", PipelineSchedule::OneForwardOneBackward}, {"zero_bubble", PipelineSchedule::ZeroBubble}},
          "zero_bubble puts off weight gradients to fill the time in which a stage would be idle.")
      .on_resume(OnResume::Free)
      .unused_if([this] { return pipeline_size == 1; }, "there is one stage");
  model
      .key("sequence_parallel", sequence_parallel,
           "Split norms, dropout and residuals over the tensor ranks, along the sequence.")
      .on_resume(OnResume::Free)
      .unused_if([this] { return tensor_size == 1; }, "there is one tensor rank");
}

void Layout::check() const {
  if (ranks() > kMostRanks)
    config::conflict({"trainer.devices", "trainer.num_nodes"}, "a run may have {} ranks, and this has {}",
                     kMostRanks, ranks());
  const int copy = tensor_size * pipeline_size;
  if (ranks() % copy == 0) return;
  const int step = copy / std::gcd(copy, nodes);
  config::conflict(
      {"trainer.devices", "trainer.num_nodes", "model.tensor_model_parallel_size",
       "model.pipeline_model_parallel_size"},
      "one copy of the model takes tensor {} x pipeline {} = {} ranks, which does not divide {}; "
      "the nearest valid choice is trainer.devices={}",
      tensor_size, pipeline_size, copy, ranks(), std::max(1, (devices + step / 2) / step) * step);
}

}  // namespace braid
