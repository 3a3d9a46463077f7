#include "training/engine/accelerator.h"

#include "models/outline.h"
#include "parallel/gpu/gpu_module.h"
#include "parallel/layers/shared_heads.h"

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

// A program's own model is taken to have the attention that its sizes suggest.
std::vector<AttentionLoad> attention_loads(const RunConfig& config) {
  const ModelShape& model = config.model.shape();
  std::vector<AttentionLoad> loads = outline_of(config.model).attention;
  if (loads.empty())
    loads.push_back({.heads = model.heads, .key_heads = model.key_heads, .head_size = model.head_size});
  const bool has_whole_samples = !config.examples.is_used() && !config.data.reset_attention_mask;
  const int head_ranks = config.layout.tensor_size * config.layout.context_size;
  for (AttentionLoad& load : loads) {
    load.dtype = config.trainer.compute_type();
    load.key_heads = SharedHeadsShape{load.heads, load.key_heads}.copies(head_ranks);
    load.heads /= head_ranks;
    load.longest = config.longest_sequence();
    load.whole_samples = has_whole_samples ? config.trainer.micro_batch_size : 0;
    load.has_dropout = config.model.attention_dropout() > 0;
    load.is_alone = config.layout.ranks() == 1;
  }
  return loads;
}

}  // namespace braid
