#include "training/setup/memory_checks.h"

#include <sstream>

#include "megatron_core/support/text.h"
#include "training/engine/accelerator.h"
#include "training/engine/fit.h"
#include "training/setup/job_checks.h"

namespace braid {

RankMemory agreed_memory(Settings& settings, const Job& job) {
  fit_to_job(settings, job);
  std::istringstream figures(job.lead([&] {
    settings.schema.explaining([&] { choose_accelerator(settings.config.trainer); });
    const auto [comfortable, most] = plan::memory_of_rank(settings.config, job.is_alone());
    return fmt::format("{} {}", comfortable, most);
  }));
  RankMemory memory;
  figures >> memory.comfortable >> memory.most;
  return memory;
}

// A plan takes every sample to be as long as it may be. That is true of running text. Examples may all be
// short, so they are held only to the shortest micro-batch that there could be.
void require_room(const RunConfig& config, RankMemory memory) {
  constexpr int64_t kShortExample = 16;
  RunConfig least = config;
  if (config.examples.is_used()) {
    const int64_t length = std::min(config.longest_sequence(), config.prompts().leading + kShortExample);
    least.examples.training.max_length = least.examples.validation.max_length = length;
  }
  if (RunConfig fitted = least; plan::fit_to_memory(fitted, memory.most)) return;
  refuse("this config does not fit in memory: {}", plan::describe_misfit(least, memory.comfortable));
}

std::string fit_run(RunConfig& config, RankMemory memory) {
  const TrainerConfig& trainer = config.trainer;
  if (trainer.recompute != RecomputeMode::Auto && !trainer.derives_micro_batch) return "";
  const std::optional<int64_t> peak = plan::fit_to_memory(config, memory.comfortable);
  const std::string chosen =
      fmt::format("{}, in micro-batches of {}", plan::describe_recompute(trainer), trainer.micro_batch_size);
  if (!peak) return chosen + ", which need the least; the longest samples may still not fit";
  return fmt::format("{}: a rank's tensors take up to {}", chosen, format_bytes(static_cast<double>(*peak)));
}

}  // namespace braid
