// Per-layer embeddings: beside the residual stream, each layer gets a narrow input of its own, made from the
// token.
#pragma once

#include "models/blocks/parts.h"

namespace braid {

// The name of a layer's input in Pass::carried.
std::string per_layer_input_name(int64_t layer);

// Wraps a model's embeddings, and leaves every layer's input: a row of a second table, plus a projection of
// the token's embedding. A virtual token has zeros for that row.
class PerLayerInputs final : public Wrapper {
 public:
  PerLayerInputs(std::unique_ptr<Module> embeddings, const BlockParts& parts, int64_t width,
                 int64_t vocabulary_size);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  std::vector<int64_t> widths_;
  Child* table_;
  Child* projection_;
  Norm* norm_;
};

// A residual branch, in which the stream gates the layer's own input.
class PerLayerBranch final : public Module {
 public:
  PerLayerBranch(const std::string& layer_name, const BlockParts& parts, int64_t width);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  std::string input_name_;
  ActivationKind activation_;
  Child& gate_;
  Child& projection_;
  Norm& norm_;
};

}  // namespace braid
