#include "models/gpt/gpt_model.h"

#include "megatron_core/module/recompute.h"
#include "parallel/comm/dry_transport.h"
#include "parallel/layers/dropout.h"
#include "parallel/layers/embedding.h"
#include "parallel/layers/output_loss.h"

namespace braid {
namespace {

TableShape table_of(const GptConfig& config, const char* name, int64_t rows) {
  return {.name = name, .rows = rows, .width = config.hidden_size, .deviation = config.init_deviation};
}

TableShape token_table(const GptConfig& config) {
  TableShape table = table_of(config, "model.embed_tokens.weight", config.vocabulary_size);
  if (config.tied_output) table.tie_group = "embedding";
  return table;
}

class Embeddings final : public Module {
 public:
  Embeddings(const GptConfig& config, const RankGroups& groups)
      : tokens_(add_child<VocabParallelEmbedding>(token_table(config), groups)),
        positions_(config.positions == PositionKind::Learned
                       ? &add_child<PositionEmbedding>(
                             table_of(config, "model.embed_positions.weight", config.max_positions), groups)
                       : nullptr),
        dropout_(add_child<Dropout>(DropoutSite{"model.embeddings", config.hidden_dropout}, groups)) {}

  Variable forward(Pass& pass, const Variable& /*input*/) override {
    Variable embedded = tokens_(pass, {});
    if (positions_ != nullptr) embedded = ops::add(pass, embedded, (*positions_)(pass, {}));
    return dropout_(pass, embedded);
  }

 private:
  Child& tokens_;
  Child* positions_;
  Child& dropout_;
};

class Head final : public Module {
 public:
  // `tied` has the embedding, if the output layer is tied to it and this stage holds it. On another stage a
  // tied output layer is a copy with the embedding's record, and so with its values.
  Head(const GptParts& parts, const Parameters& tied)
      : norm_(add_module<Norm>(parts.norm("model.norm"), parts.groups)) {
    const GptConfig& config = parts.config;
    const TableShape table =
        config.tied_output ? token_table(config) : table_of(config, "lm_head.weight", config.vocabulary_size);
    Parameter& weight =
        tied.empty() ? add_parameter(vocabulary_table(table), parts.groups.tensor_share()) : *tied.front();
    output_ = &add_module<OutputLoss>("lm_head", weight, parts.groups);
  }

  Variable forward(Pass& pass, const Variable& input) override {
    const Variable hidden = norm_.forward(pass, input);
    return pass.options().cache != nullptr ? output_->logits(pass, hidden) : output_->forward(pass, hidden);
  }

 private:
  Norm& norm_;
  OutputLoss* output_;
};

}  // namespace

GptModel::GptModel(const GptConfig& config, const StageLayers& layers, const RankGroups& groups)
    : config_(config), groups_(groups), rotary_(config), chunks_(layers.chunks.size()) {
  const GptParts parts{config_, groups, rotary_};
  const auto chunks = static_cast<int>(chunks_.size());
  if (pre_process()) append(0, std::make_unique<Embeddings>(config, groups));
  for (int chunk = 0; chunk < chunks; ++chunk) {
    for (int64_t index = layers.chunks[chunk].begin; index < layers.chunks[chunk].end; ++index) {
      std::unique_ptr<Module> layer =
          std::make_unique<TransformerLayer>(fmt::format("model.layers.{}", index), parts);
      if (layers.recompute) layer = std::make_unique<Recompute>(std::move(layer));
      append(chunk, std::move(layer));
    }
  }
  if (!post_process()) return;
  const Parameters tied =
      config.tied_output && pre_process() ? Parameters{parameters().front()} : Parameters{};
  append(chunks - 1, std::make_unique<Head>(parts, tied), tied);
}

void GptModel::append(int chunk, std::unique_ptr<Module> module, Parameters borrowed) {
  std::vector<Unit*>& units = chunks_[chunk];
  Unit* previous = units.empty() ? nullptr : units.back();
  units.push_back(&add_module<Unit>(std::move(module), chunk, previous, std::move(borrowed)));
}

Variable GptModel::forward(Pass& pass, const Variable& input) {
  Variable hidden = input;
  for (Unit* unit : chunks_.at(pass.options().chunk)) hidden = unit->forward(pass, hidden);
  return hidden;
}

void inspect_model(const GptConfig& config, const std::function<void(Module&, const RankGroups&)>& body) {
  const auto alone = make_dry_transport(0, 1);
  const RankGroups groups(*alone, {});
  GptModel model(config, {.chunks = {{0, config.layers}}}, groups);
  body(model, groups);
}

std::vector<LogicalTensor> logical_tensors(const GptConfig& config) {
  std::vector<LogicalTensor> tensors;
  inspect_model(config, [&](Module& model, const RankGroups& /*groups*/) {
    tensors = logical_tensors(model.parameters());
  });
  return tensors;
}

}  // namespace braid
