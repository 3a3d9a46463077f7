#include "models/peft/methods/prompt/encoder.h"

#include <cmath>
#include <numeric>

#include "models/peft/methods/prompt/lstm.h"

namespace braid::prompt {

using Kind = EncoderConfig::Kind;

// The encoder's shapes are NeMo's. New weights have the standard deviation that NeMo or PyTorch gives them.
Encoder::Encoder(const std::string& name, int64_t tokens, int64_t width, const EncoderConfig& config,
                 const RankGroups& groups)
    : activation_(config.kind == Kind::GeluMlp ? ActivationKind::GeluTanh : ActivationKind::Relu) {
  const bool is_plain = config.kind == Kind::Embedding;
  const int64_t hidden = config.hidden.value_or(ceil_div(width, 2));
  int64_t inputs = is_plain ? width : config.embedding_width.value_or(width);
  embedding_ = &add_parameter(
      {.segments = {{embedding_name(name), tokens}},
       .columns = inputs,
       .partial_gradient = groups.sequence_parallel(),
       .initializer = {.deviation = is_plain ? std::sqrt(2 / static_cast<float>(tokens + width)) : 1}},
      groups.tensor_share());
  if (is_plain) return;

  std::vector<int64_t> widths(config.kind == Kind::Mlp ? config.layers - 1 : 1, hidden);
  if (config.kind == Kind::Lstm) {
    lstm_ =
        &add_child<Lstm>(LstmShape{name + ".lstm", inputs, hidden, config.layers, config.dropout}, groups);
    inputs = widths.front() = 2 * hidden;
  }
  widths.push_back(width);
  for (const int64_t outputs : widths) {
    const float usual = 1 / std::sqrt(3 * static_cast<float>(inputs));
    const LinearShape shape{.outputs = {{fmt::format("{}.mlp.{}", name, mlp_.size()), outputs}},
                            .inputs = std::exchange(inputs, outputs),
                            .bias = true,
                            .deviation = config.kind == Kind::GeluMlp ? config.deviation : usual};
    mlp_.push_back(&add_child<ReplicatedLinear>(shape, groups));
  }
}

Variable Encoder::forward(Pass& pass, const Variable& /*input*/) {
  std::vector<int32_t> tokens(embedding_->rows());
  std::iota(tokens.begin(), tokens.end(), 0);
  Variable vectors = ops::embedding(pass, *embedding_, pass.device().upload(tokens));
  if (lstm_ != nullptr) vectors = (*lstm_)(pass, vectors);
  for (const Child* layer : mlp_) {
    vectors = (*layer)(pass, vectors);
    if (layer != mlp_.back()) vectors = ops::activation(pass, vectors, activation_, false);
  }
  return vectors;
}

}  // namespace braid::prompt
