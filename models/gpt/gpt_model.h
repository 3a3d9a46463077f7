// One rank's part of a GPT: its stage's layers, with the embeddings on the first stage and the loss on the
// last.
#pragma once

#include "megatron_core/module/logical.h"
#include "megatron_core/module/unit.h"
#include "models/gpt/transformer_layer.h"

namespace braid {

struct StageLayers {
  std::vector<Range> chunks;  // more than one under interleaving
  bool recompute = false;
};

class GptModel final : public Module {
 public:
  GptModel(const GptConfig& config, const StageLayers& layers, const RankGroups& groups);

  // Runs the pass's chunk. The model's first ignores its input and reads the pass's batch, and its last
  // returns the summed loss.
  Variable forward(Pass& pass, const Variable& input) override;
  bool pre_process() const override { return groups_.is_first_stage(); }
  bool post_process() const override { return groups_.is_last_stage(); }

 private:
  void append(int chunk, std::unique_ptr<Module> module, Parameters borrowed = {});

  GptConfig config_;
  const RankGroups& groups_;
  RotaryTable rotary_;
  std::vector<std::vector<Unit*>> chunks_;
};

// Builds the whole model on one rank, without storage, for `body` to look at or extend.
void inspect_model(const GptConfig& config, const std::function<void(Module&, const RankGroups&)>& body);
// Every tensor of the whole model, in forward order.
std::vector<LogicalTensor> logical_tensors(const GptConfig& config);

}  // namespace braid
