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
  const GpuModule* module = find_gpus().module;
  return module != nullptr && config.layout.devices <= std::ssize(module->gpus())
             ? Job::start(config.layout.devices)
             : Job();
}

std::string describe_attention(const RunConfig& config) {
  const GpuModule& module = *config.trainer.gpus;
  const ModelShape& model = config.model.shape();
  if (config.model.attention_dropout() > 0) return "blocked, since cuDNN's dropout would draw other bits";
  const std::string refusal = module.why_not_fused(*module.make_backend(0), config.trainer.compute_type(),
                                                   model.head_size, model.heads / model.key_heads);
  if (!refusal.empty()) return "blocked, since " + refusal;
  return "cuDNN's, which agreed in a trial, for micro-batches whose segments are one multiple of 64 long; "
         "else blocked";
}

}  // namespace braid
