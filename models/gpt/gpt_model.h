// One rank's part of a GPT: its stage's layers, with the embeddings on the first stage and the loss on the
// last.
#pragma once

#include "megatron_core/module/logical.h"
#include "models/gpt/transformer_layer.h"
#include "parallel/layers/output_loss.h"

namespace braid {

class GptModel final : public Module {
 public:
  GptModel(const GptConfig& config, Range layers, const RankGroups& groups);

  // The first stage ignores its input and reads the pass's batch. The last returns the summed loss.
  Variable forward(Pass& pass, const Variable& input) override;
  bool pre_process() const override { return groups_.is_first_stage(); }
  bool post_process() const override { return groups_.is_last_stage(); }

  const std::vector<Child*>& layers() const { return layers_; }

 private:
  Variable embed(Pass& pass);

  GptConfig config_;
  const RankGroups& groups_;
  RotaryTable rotary_;
  Child* tokens_ = nullptr;
  Child* positions_ = nullptr;
  Child* embedding_dropout_ = nullptr;
  std::vector<Child*> layers_;
  Norm* final_norm_ = nullptr;
  OutputLoss* output_ = nullptr;
};

// Builds the whole model on one rank, without storage, for `body` to look at or extend.
void inspect_model(const GptConfig& config, const std::function<void(Module&, const RankGroups&)>& body);
// Every tensor of the whole model, in forward order.
std::vector<LogicalTensor> logical_tensors(const GptConfig& config);

}  // namespace braid
