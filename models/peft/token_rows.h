// Rows of a frozen vocabulary table that train, as peft's trainable tokens do. The rows are a small parameter
// of their own, which every tensor rank holds.
#pragma once

#include "models/peft/method.h"

namespace braid::peft {

struct TokenRows {
  LogicalTensor table;
  std::vector<int64_t> tokens;

  LogicalTensor own() const { return {table.name + ".trained_rows", std::ssize(tokens), table.columns}; }

  // A Method forwards its functions of these three names to them. The rows take effect wherever the table is
  // used, so in both places if it is tied.
  void attach(Module& stage, const RankGroups& groups) const;
  void initialize(const WeightSource& base, HostTensors& fresh) const;
  void merge(const HostTensors& values, const Piece& rows, std::span<float> merged) const;
};

}  // namespace braid::peft
