#include "models/blocks/decoder_layer.h"

#include "models/blocks/delta_net.h"
#include "models/blocks/latent_attention.h"
#include "models/blocks/mixture.h"
#include "models/blocks/mlp.h"
#include "parallel/layers/dropout.h"

namespace braid {

// In Hugging Face's names, post_attention_layernorm is the MLP's norm, unless attention has one on its
// output.
DecoderLayer::DecoderLayer(const std::string& name, const BlockParts& parts,
                           const AttentionOptions& attention)
    : variants_(parts.config.variants) {
  const bool has_before = variants_.norms != NormPlacement::After,
             has_after = variants_.norms != NormPlacement::Before;
  const auto add_norm = [&](bool is_wanted, const char* suffix) {
    return is_wanted ? &add_module<Norm>(parts.norm(name + suffix), parts.groups) : nullptr;
  };
  const auto add_dropout = [&](const char* suffix) {
    return &add_child<Dropout>(DropoutSite{name + suffix, parts.config.hidden_dropout}, parts.groups);
  };
  mixer_ = {
      .before = add_norm(has_before, ".input_layernorm"),
      .body = parts.config.is_delta_net(parts.layer) ? &add_child<DeltaNet>(name + ".linear_attn", parts)
              : attention.latent ? &add_child<LatentAttention>(name + ".self_attn", parts, *attention.latent)
                                 : &add_child<SelfAttention>(name + ".self_attn", parts, attention),
      .after = add_norm(has_after, ".post_attention_layernorm"),
      .dropout = add_dropout(".self_attn.output")};
  const bool is_sparse = parts.config.is_sparse(parts.layer);
  const bool has_own_norms = is_sparse && parts.config.mixture.is_beside_mlp;
  mlp_ = {.before = add_norm(has_before && !has_own_norms,
                             has_after ? ".pre_feedforward_layernorm" : ".post_attention_layernorm"),
          .body = has_own_norms ? &add_child<MlpBesideExperts>(name, parts)
                  : is_sparse   ? &add_child<Mixture>(name + ".mlp", parts)
                                : &add_child<Mlp>(name + ".mlp", parts),
          .after = add_norm(has_after, ".post_feedforward_layernorm"),
          .dropout = add_dropout(".mlp.output")};
}

Variable DecoderLayer::forward(Pass& pass, const Variable& input) {
  const auto normalized = [&](const Branch& branch, const Variable& stream) {
    return branch.before != nullptr ? branch.before->forward(pass, stream) : stream;
  };
  const Variable mixed = run(pass, mixer_, normalized(mixer_, input));
  if (mlp_.before != nullptr && !variants_.has_parallel_branches) {
    const auto [residual, mlp_input] = ops::add_norm(pass, input, mixed, mlp_.before->weights());
    return ops::add(pass, residual, run(pass, mlp_, mlp_input));
  }
  const Variable residual = ops::add(pass, input, mixed);
  return ops::add(pass, residual,
                  run(pass, mlp_, normalized(mlp_, variants_.has_parallel_branches ? input : residual)));
}

Variable DecoderLayer::run(Pass& pass, const Branch& branch, const Variable& normalized) const {
  Variable output = (*branch.body)(pass, normalized);
  if (branch.after != nullptr) output = branch.after->forward(pass, output);
  return ops::scale(pass, (*branch.dropout)(pass, output), static_cast<float>(variants_.branch_factor));
}

}  // namespace braid
