// PyTorch's bidirectional LSTM, over the rows of its input as one sequence.
#pragma once

#include <array>

#include "parallel/layers/linear.h"

namespace braid::prompt {

struct LstmShape {
  std::string name;
  int64_t inputs = 0;
  int64_t hidden = 0;
  int64_t layers = 0;
  float dropout = 0;  // between layers
};

class Lstm final : public Module {
 public:
  Lstm(LstmShape shape, const RankGroups& groups);

  // Each output row is the forward direction's state, and then the reverse one's.
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  // Each of the two linear layers gives the input, forget, cell and output gates, side by side.
  struct Direction {
    Child* from_input;
    Child* from_state;
  };

  std::vector<Variable> states(Pass& pass, const Direction& direction, const Variable& input,
                               bool reverse) const;
  Variable drop(Pass& pass, const Variable& input, size_t layer) const;

  LstmShape shape_;
  std::vector<std::array<Direction, 2>> layers_;
};

}  // namespace braid::prompt
