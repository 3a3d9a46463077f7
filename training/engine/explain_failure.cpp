#include "training/engine/explain_failure.h"

#include "megatron_core/support/memory.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

// On the CPU a node's ranks share its memory, so more tensor or pipeline ranks help only on more nodes.
std::string memory_advice(const RunConfig& config, int64_t step) {
  std::vector<std::string> advice;
  const auto suggest_if = [&](bool helps, const char* setting) {
    if (helps) advice.emplace_back(setting);
  };
  const bool has_replicas = config.layout.grid().size(kTokenAxes) > 1;
  if (step > 0) {
    suggest_if(config.trainer.micro_batch_size > 1, "a lower model.micro_batch_size");
    suggest_if(config.trainer.recompute != RecomputeMode::Full || config.trainer.some_recomputed_layers(),
               "model.activations_checkpoint_granularity=full");
    suggest_if(config.trainer.precision == Precision::Float32, "trainer.precision=bf16");
    suggest_if(config.layout.tensor_size > 1 && !config.layout.sequence_parallel,
               "model.sequence_parallel=true");
    suggest_if(config.checkpoints.in_background, "async_save=false");
    suggest_if(true, "shorter sequences");
  }
  suggest_if(has_replicas && !config.optimizer.is_distributed(), "model.optim.distributed=true");
  suggest_if(has_replicas && config.optimizer.sharding() < Sharding::Weights,
             "model.fsdp=true, sharding in full");
  const bool on_gpus = config.trainer.gpus != nullptr;
  suggest_if(on_gpus, "more tensor or pipeline ranks");
  suggest_if(has_replicas && !on_gpus, "fewer data ranks in trainer.devices");
  suggest_if(step == 0 && !config.method && config.restore_from_path, "model.peft.peft_scheme=lora");
  suggest_if(step == 0, "a smaller model");
  return join(advice, "; ");
}

[[noreturn]] void fail_for_memory(const RunConfig& config, int64_t step, const char* need) {
  fail("out of memory {}: {}. These would help: {}. braid plan shows what a config needs",
       step == 0 ? "for the weights, gradients and optimizer state"
                 : fmt::format("for the work of step {}", step),
       need, memory_advice(config, step));
}

}  // namespace

void explain_failure(const RunConfig& config, int64_t step) {
  try {
    throw;
  } catch (const OutOfMemory& error) {
    fail_for_memory(config, step, error.what());
  } catch (const std::bad_alloc&) {
    fail_for_memory(config, step, "the system refuses a buffer on the host");
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& error) {
    fail("{}: {}", step == 0 ? "while setting up" : fmt::format("at step {}", step), error.what());
  }
}

}  // namespace braid
