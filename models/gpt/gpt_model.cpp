#include "models/gpt/gpt_model.h"

#include "parallel/comm/thread_transport.h"
#include "parallel/layers/dropout.h"
#include "parallel/layers/embedding.h"

namespace braid {

GptModel::GptModel(const GptConfig& config, Range layers, const RankGroups& groups)
    : config_(config), groups_(groups), rotary_(config) {
  const GptParts parts{config_, groups, rotary_};
  const auto table = [&](const char* name, int64_t rows) {
    return TableShape{
        .name = name, .rows = rows, .width = config.hidden_size, .deviation = config.init_deviation};
  };
  TableShape embedding = table("model.embed_tokens.weight", config.vocabulary_size);
  if (config.tied_output) embedding.tie_group = "embedding";

  if (pre_process()) {
    tokens_ = &add_child<VocabParallelEmbedding>(embedding, groups);
    if (config.positions == PositionKind::Learned) {
      positions_ =
          &add_child<PositionEmbedding>(table("model.embed_positions.weight", config.max_positions), groups);
    }
    embedding_dropout_ = &add_child<Dropout>(DropoutSite{"model.embeddings", config.hidden_dropout}, groups);
  }
  for (int64_t layer = layers.begin; layer < layers.end; ++layer) {
    layers_.push_back(&add_child<TransformerLayer>(fmt::format("model.layers.{}", layer), parts));
  }
  if (post_process()) {
    final_norm_ = &add_module<Norm>(parts.norm("model.norm"), groups);
    // On another stage a tied output layer is a copy with the embedding's record, and so with its values.
    const TableShape output =
        config.tied_output ? embedding : table("lm_head.weight", config.vocabulary_size);
    Parameter& weight = config.tied_output && pre_process()
                            ? *tokens_->module().parameters().front()
                            : add_parameter(vocabulary_table(output), groups.tensor_share());
    output_ = &add_module<OutputLoss>("lm_head", weight, groups);
  }
}

Variable GptModel::forward(Pass& pass, const Variable& input) {
  Variable hidden = pre_process() ? embed(pass) : input;
  for (const Child* layer : layers_) hidden = (*layer)(pass, hidden);
  if (!post_process()) return hidden;
  hidden = final_norm_->forward(pass, hidden);
  return pass.options().cache != nullptr ? output_->logits(pass, hidden) : output_->forward(pass, hidden);
}

Variable GptModel::embed(Pass& pass) {
  Variable embedded = (*tokens_)(pass, {});
  if (positions_ != nullptr) embedded = ops::add(pass, embedded, (*positions_)(pass, {}));
  return (*embedding_dropout_)(pass, embedded);
}

void inspect_model(const GptConfig& config, const std::function<void(Module&, const RankGroups&)>& body) {
  run_on_threads({}, [&](Transport& alone) {
    const RankGroups groups(alone, {});
    GptModel model(config, {0, config.layers}, groups);
    body(model, groups);
  });
}

std::vector<LogicalTensor> logical_tensors(const GptConfig& config) {
  std::vector<LogicalTensor> tensors;
  inspect_model(config, [&](Module& model, const RankGroups& /*groups*/) {
    tensors = logical_tensors(model.parameters());
  });
  return tensors;
}

}  // namespace braid
