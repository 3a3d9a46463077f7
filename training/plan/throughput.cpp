#include "training/plan/throughput.h"

#include "megatron_core/io/json.h"
#include "megatron_core/support/text.h"

namespace braid::plan {

Throughput::Throughput(const RunConfig& config, double seconds) : step_seconds(seconds) {
  const TrainerConfig& trainer = config.trainer;
  const auto in_step = static_cast<double>(trainer.global_batch_size * config.longest_sequence());
  if (trainer.max_steps > 0) run_tokens = in_step * static_cast<double>(trainer.max_steps);
  if (const auto most = static_cast<double>(trainer.max_tokens); most > 0)
    run_tokens = std::min(most, run_tokens.value_or(most));
  tokens_per_second = in_step / seconds;
  device_hours = run_tokens.value_or(1e9) / tokens_per_second / 3600 * config.layout.ranks();
}

Json Throughput::as_json() const {
  return {{"estimated_step_s", step_seconds},
          {"estimated_tokens_per_s", tokens_per_second},
          {"estimated_device_hours", device_hours},
          {"estimated_for_tokens", run_tokens.value_or(1e9)}};
}

std::string Throughput::describe_run() const {
  return run_tokens ? fmt::format("the run's {} tokens", format_count(*run_tokens)) : "each billion tokens";
}

std::string describe_assumptions(const RunConfig& config, const Cluster& cluster) {
  return fmt::format(
      "assumed {} x {} tokens in every step; devices of {} TFLOP/s in GEMMs and {} GB for tensors, beside "
      "CUDA and "
      "NCCL;\n"
      "        {} GB/s within a node, and {} GB/s between nodes; no time for validation or saving",
      config.trainer.global_batch_size, config.longest_sequence(), cluster.tflops, cluster.memory_gb,
      cluster.link_gb_s, cluster.network_gb_s);
}

}  // namespace braid::plan
