#include "parallel/layout.h"

#include <algorithm>
#include <numeric>

#include "megatron_core/support/text.h"

namespace braid {

using config::OnResume;

namespace {

constexpr int kRankLimit = 4097;  // rank threads in one process
constexpr int kNodeLimit = 16385;

}  // namespace

void Layout::declare(const config::Section& root) {
  const auto count = [](const config::Section& section, const char* name, auto& field,
                        const char* help) -> config::Key& {
    return section.key(name, field, help).on_resume(OnResume::Free).at_least(1).below(kRankLimit);
  };
  const config::Section trainer = root.section("trainer");
  count(trainer, "devices", devices,
        "Ranks on each node; under mpirun or srun, by default all that the launcher starts. The ranks "
        "that tensor, context and pipeline parallelism leave over are data parallel.");
  count(trainer, "num_nodes", nodes, "The number of machines. More than one needs mpirun or srun.")
      .below(kNodeLimit);
  const config::Section model = root.section("model");
  count(model, "tensor_model_parallel_size", tensor_size, "Ranks that share each layer.");
  count(model, "context_parallel_size", context_size, "Ranks that share each sequence.");
  count(model, "expert_model_parallel_size", expert_size,
        "Ranks that divide each layer's experts. They are taken from the ranks of a stage.");
  count(model, "expert_tensor_parallel_size", expert_tensor_size,
        "Ranks that share each expert; it divides tensor_model_parallel_size, which is its default. The "
        "other tensor ranks can then be expert ranks.");
  count(model, "pipeline_model_parallel_size", pipeline_size, "Stages that the layers are divided into.");
  count(model, "virtual_pipeline_model_parallel_size", virtual_size,
        "Interleaving: each stage holds this many runs of layers, which shortens the pipeline's idle time.")
      .unused_if([this] { return pipeline_size == 1; }, "there is one stage");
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
  const int64_t copy = int64_t{tensor_size} * context_size * pipeline_size;
  if (ranks() % copy != 0) {
    const int64_t step = copy / std::gcd(copy, nodes);
    std::vector<std::string> keys{"trainer.devices", "trainer.num_nodes", "model.tensor_model_parallel_size",
                                  "model.pipeline_model_parallel_size"};
    if (context_size > 1) keys.emplace_back("model.context_parallel_size");
    config::conflict(
        keys,
        "one copy of the model takes tensor {} x {}pipeline {} = {} ranks, which does not divide {}; "
        "the nearest valid choice is trainer.devices={}",
        tensor_size, context_size > 1 ? fmt::format("context {} x ", context_size) : "", pipeline_size, copy,
        ranks(), std::max<int64_t>(1, (devices + step / 2) / step) * step);
  }
  const int splitting = expert_tensor_size.value_or(tensor_size);
  if (tensor_size % splitting != 0) {
    config::conflict({"model.expert_tensor_parallel_size", "model.tensor_model_parallel_size"},
                     "the ranks that share an expert are taken from the {}, so their number can be {}",
                     count_of(tensor_size, "tensor rank"), list_divisors(tensor_size));
  }
  const int spare = tensor_size / splitting;
  if (const int ranks = spare * context_size * data_size(); ranks % expert_size != 0) {
    config::conflict(
        {"model.expert_model_parallel_size", "trainer.devices"},
        "the expert ranks are taken from {}context {} x data {} ranks, so their number can be {}{}",
        spare > 1 ? fmt::format("tensor {} x ", spare) : "", context_size, data_size(), list_divisors(ranks),
        splitting > 1 && ranks * splitting % expert_size == 0
            ? "; model.expert_tensor_parallel_size=1 adds the tensor ranks"
            : "");
  }
}

}  // namespace braid
