#include "models/blocks/per_layer_input.h"

#include <numbers>

#include "parallel/layers/embedding.h"
#include "parallel/layers/linear.h"

namespace braid {
namespace {

LinearShape plain_linear(const std::string& name, int64_t outputs, int64_t inputs, const BlockParts& parts) {
  return {.outputs = {{name, outputs}}, .inputs = inputs, .deviation = parts.config.init_deviation};
}

}  // namespace

std::string per_layer_input_name(int64_t layer) { return "the input of layer " + std::to_string(layer); }

PerLayerInputs::PerLayerInputs(std::unique_ptr<Module> embeddings, const BlockParts& parts, int64_t width,
                               int64_t vocabulary_size)
    : Wrapper(std::move(embeddings)), widths_(parts.config.layers, width) {
  const GptConfig& config = parts.config;
  const TableShape table{.name = "model.embed_tokens_per_layer.weight",
                         .rows = vocabulary_size,
                         .width = config.layers * width,
                         .deviation = config.init_deviation,
                         .scale = static_cast<float>(std::sqrt(width)),
                         .may_be_sparse = false};
  table_ = &add_child<VocabParallelEmbedding>(table, parts.groups);
  projection_ = &add_child<ResidentLinear>(
      plain_linear("model.per_layer_model_projection", table.width, config.hidden_size, parts), parts.groups);
  NormShape norm = parts.norm("model.per_layer_projection_norm");
  norm.width = width;
  norm_ = &add_module<Norm>(norm, parts.groups);
}

Variable PerLayerInputs::forward(Pass& pass, const Variable& input) {
  Variable embedded = inner_(pass, input);
  const Variable projected = ops::scale(pass, (*projection_)(pass, embedded),
                                        static_cast<float>(1 / std::sqrt(embedded.value.columns())));
  const Variable normalized = norm_->forward(pass, projected);
  const Variable all =
      ops::scale(pass, ops::add(pass, normalized, (*table_)(pass, {})), 1 / std::numbers::sqrt2_v<float>);
  int64_t layer = 0;
  for (const Variable& own : ops::split_columns(pass, all, widths_))
    pass.carried()[per_layer_input_name(layer++)] = own;
  return embedded;
}

PerLayerBranch::PerLayerBranch(const std::string& layer_name, const BlockParts& parts, int64_t width)
    : input_name_(per_layer_input_name(parts.layer)),
      activation_(parts.config.activation.kind),
      gate_(add_child<ResidentLinear>(
          plain_linear(layer_name + ".per_layer_input_gate", width, parts.config.hidden_size, parts),
          parts.groups)),
      projection_(add_child<ResidentLinear>(
          plain_linear(layer_name + ".per_layer_projection", parts.config.hidden_size, width, parts),
          parts.groups)),
      norm_(add_module<Norm>(parts.norm(layer_name + ".post_per_layer_input_norm"), parts.groups)) {}

Variable PerLayerBranch::forward(Pass& pass, const Variable& input) {
  const Variable gate = ops::activation(pass, gate_(pass, input), activation_, false);
  return norm_.forward(pass, projection_(pass, ops::multiply(pass, gate, pass.carried().at(input_name_))));
}

}  // namespace braid
