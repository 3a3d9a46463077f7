#include "training/setup/accelerator.h"

#include "parallel/gpu/gpu_module.h"

namespace braid {

void choose_accelerator(TrainerConfig& trainer) {
  if (trainer.accelerator == TrainerConfig::Accelerator::Cpu) return;
  const GpuSearch found = find_gpus();
  trainer.gpus = found.module;
  trainer.why_no_gpu = found.why_not;
  if (found.module == nullptr && trainer.accelerator == TrainerConfig::Accelerator::Gpu)
    config::conflict({"trainer.accelerator"},
                     "no GPU can be used: {}. trainer.accelerator=cpu runs without one", found.why_not);
}

Job start_job_for_gpus(const RunConfig& config) {
  if (config.trainer.accelerator == TrainerConfig::Accelerator::Cpu || config.layout.nodes > 1 ||
      config.layout.devices == 1)
    return {};
  set_environment_for_gpu_traffic();
  const GpuModule* module = find_gpus().module;
  return module != nullptr && config.layout.devices <= std::ssize(module->gpus())
             ? Job::start(config.layout.devices)
             : Job();
}

AttentionLoad attention_load(const RunConfig& config) {
  const ModelShape& model = config.model.shape();
  const bool has_whole_samples = !config.examples.is_used() && !config.data.reset_attention_mask;
  return {.dtype = config.trainer.compute_type(),
          .heads = model.heads / config.layout.tensor_size,
          .key_heads = model.key_heads / config.layout.tensor_size,
          .head_size = model.head_size,
          .longest = config.longest_sequence(),
          .whole_samples = has_whole_samples ? config.trainer.micro_batch_size : 0,
          .has_dropout = config.model.attention_dropout() > 0};
}

}  // namespace braid
