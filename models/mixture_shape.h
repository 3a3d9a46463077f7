// Experts in the place of some layers' MLPs, under Megatron-Core's keys. Their number and width are in
// ModelShape.
#pragma once

#include "models/layer_variants.h"
#include "models/model_shape.h"

namespace braid {

struct MixtureShape {
  LayerPattern sparse_layers{1};  // a period's first layer is marked
  int64_t chosen = 2;
  bool softmax_comes_first = false;
  int64_t shared_size = 0;  // of an expert that every token takes
  bool gates_shared = false;
  bool is_beside_mlp = false;  // as in Gemma 4, which keeps the MLP, and has norms around each of the two

  void declare(const config::Section& fixed, ModelShape& sizes);
  // Derives the experts' width. Throws config::Conflict for settings that do not go together.
  void resolve(ModelShape& sizes) const;
  bool is_sparse(int64_t layer, const ModelShape& sizes) const;

  bool operator==(const MixtureShape&) const = default;
};

// The router's own losses, which each run chooses for itself.
struct RouterTraining {
  bool balances = true;
  double balance_coefficient = 0;
  double z_coefficient = 0;

  void declare(const config::Section& keys);
};

}  // namespace braid
