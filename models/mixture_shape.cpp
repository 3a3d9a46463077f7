#include "models/mixture_shape.h"

#include <algorithm>

namespace braid {

void MixtureShape::declare(const config::Section& fixed, ModelShape& sizes) {
  fixed.key("num_moe_experts", sizes.experts, "Experts in each sparse layer. Default: the model is dense.")
      .at_least(1)
      .below(ModelShape::kCountLimit)
      .derived();
  const config::Section keys =
      fixed.unused_if([&sizes] { return sizes.experts == 0; }, "the model has no experts");
  keys.key("moe_router_topk", chosen, "The experts that each token takes.").at_least(1);
  keys.key("moe_ffn_hidden_size", sizes.expert_size, "Width of an expert. Default: ffn_hidden_size.")
      .at_least(1)
      .below(ModelShape::kSizeLimit)
      .derived();
  keys.key("moe_layer_freq", sparse_layers,
           "N: every Nth layer has experts, from the first. Or a list, with 1 for each such layer.")
      .at_least(0);
  keys.key("moe_router_pre_softmax", softmax_comes_first,
           "Weights are the softmax over all experts, in place of that over the chosen ones.");
  keys.key("moe_shared_expert_intermediate_size", shared_size,
           "Width of an expert that every token takes. Default: none.")
      .at_least(1)
      .below(ModelShape::kSizeLimit)
      .derived();
  keys.unused_if([this] { return shared_size == 0; }, "there is no shared expert")
      .key("moe_shared_expert_gate", gates_shared,
           "A learned sigmoid gate scales the shared expert's output.");
}

void MixtureShape::resolve(ModelShape& sizes) const {
  if (sizes.experts == 0) {
    sizes.expert_size = 0;
    return;
  }
  if (sizes.expert_size == 0) sizes.expert_size = sizes.ffn_size;
  if (chosen > sizes.experts) {
    config::conflict({"model.moe_router_topk", "model.num_moe_experts"},
                     "a token cannot take {} of {} experts", chosen, sizes.experts);
  }
  check_layer_pattern(sparse_layers, "moe_layer_freq", sizes.layers);
}

bool MixtureShape::is_sparse(int64_t layer, const ModelShape& sizes) const {
  if (sizes.experts == 0) return false;
  if (std::ssize(sparse_layers) == sizes.layers) return sparse_layers[layer] > 0;
  return sparse_layers.empty() || layer % sparse_layers.front() == 0;
}

void RouterTraining::declare(const config::Section& keys) {
  keys.choice("moe_router_load_balancing_type", balances,
              {{"seq_aux_loss", true}, {"aux_loss", true}, {"none", false}},
              "The balance loss. aux_loss is taken for each sequence too, so that no layout changes it.");
  keys.unused_if([this] { return !balances; }, "moe_router_load_balancing_type is none")
      .key("moe_aux_loss_coeff", balance_coefficient,
           "The factor on each layer's balance loss. 0.01 is usual.")
      .at_least(0)
      .below(1e9);
  keys.key("moe_z_loss_coeff", z_coefficient, "The factor on each router's z-loss. 0.001 is usual.")
      .at_least(0)
      .below(1e9);
}

}  // namespace braid
