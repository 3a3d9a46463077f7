#include "models/peft/methods/prompt/lstm.h"

#include <cmath>

namespace braid::prompt {

Lstm::Lstm(LstmShape shape, const RankGroups& groups) : shape_(std::move(shape)) {
  for (int64_t layer = 0; layer < shape_.layers; ++layer) {
    const auto gates = [&](const char* direction, const char* source, int64_t inputs) {
      const std::string name = fmt::format("{}.{}.{}.{}", shape_.name, layer, direction, source);
      return &add_child<ReplicatedLinear>(
          LinearShape{.outputs = {{name, 4 * shape_.hidden}},
                      .inputs = inputs,
                      .bias = true,
                      .deviation = 1 / std::sqrt(3 * static_cast<float>(shape_.hidden))},
          groups);
    };
    const auto direction = [&](const char* name) {
      return Direction{gates(name, "input", layer == 0 ? shape_.inputs : 2 * shape_.hidden),
                       gates(name, "state", shape_.hidden)};
    };
    layers_.push_back({direction("forward"), direction("reverse")});
  }
}

Variable Lstm::forward(Pass& pass, const Variable& input) {
  Variable sequence = input;
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    if (layer > 0) sequence = drop(pass, sequence, layer);
    const std::vector<Variable> forward = states(pass, layers_[layer][0], sequence, false);
    const std::vector<Variable> reverse = states(pass, layers_[layer][1], sequence, true);
    std::vector<Variable> blocks;
    for (size_t row = 0; row < forward.size(); ++row)
      blocks.insert(blocks.end(), {forward[row], reverse[row]});
    sequence = ops::assemble(pass, blocks, 2);
  }
  return sequence;
}

std::vector<Variable> Lstm::states(Pass& pass, const Direction& direction, const Variable& input,
                                   bool reverse) const {
  const int64_t rows = input.value.rows();
  const int64_t width = 4 * shape_.hidden;
  const Variable from_input = (*direction.from_input)(pass, input);
  Variable state{pass.device().zeros(pass.options().dtype, 1, shape_.hidden)};
  Variable cell = state;
  std::vector<Variable> all(rows);
  for (int64_t turn = 0; turn < rows; ++turn) {
    const int64_t row = reverse ? rows - 1 - turn : turn;
    const Variable own = ops::slice(pass, from_input, {row, row + 1}, {0, width});
    const Variable sums = ops::add(pass, own, (*direction.from_state)(pass, state));
    const auto gate = [&](int index, ActivationKind kind) {
      return ops::activation(pass, ops::slice(pass, sums, {0, 1}, even_part(width, 4, index)), kind, false);
    };
    const Variable input_gate = gate(0, ActivationKind::Sigmoid);
    const Variable kept = ops::multiply(pass, gate(1, ActivationKind::Sigmoid), cell);
    cell = ops::add(pass, kept, ops::multiply(pass, input_gate, gate(2, ActivationKind::Tanh)));
    const Variable output_gate = gate(3, ActivationKind::Sigmoid);
    all[row] = state =
        ops::multiply(pass, output_gate, ops::activation(pass, cell, ActivationKind::Tanh, false));
  }
  return all;
}

// One dropout mask serves the whole step, so the result does not depend on how the batch is divided.
Variable Lstm::drop(Pass& pass, const Variable& input, size_t layer) const {
  std::vector<int32_t> coordinates;
  for (int32_t row = 0; row < input.value.rows(); ++row) coordinates.insert(coordinates.end(), {0, row});
  kernel::DropoutMask mask =
      ops::dropout_mask(pass, fmt::format("{}.{}", shape_.name, layer), shape_.dropout, 0);
  mask.coordinates = pass.device().upload(coordinates, 2);
  return ops::dropout(pass, input, mask);
}

}  // namespace braid::prompt
