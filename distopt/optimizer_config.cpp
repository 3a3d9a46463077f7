#include "distopt/optimizer_config.h"

namespace braid {

void OptimizerConfig::declare(const config::Section& root) {
  root.section("trainer")
      .key("gradient_clip_val", max_gradient_norm,
           "The largest gradient norm that an update uses. 0: no clipping.")
      .at_least(0);
  const config::Section model = root.section("model");
  model.key("do_layer_norm_weight_decay", decay_norms_and_biases,
            "Also decay norm weights and biases. On a frozen base, all that trains is decayed anyway.");
  model.key("fsdp", fsdp,
            "Shard gradients, and by default weights, over the data ranks. It implies optim.distributed.");
  model.choice("fsdp_sharding_strategy", fsdp_sharding,
               {{"full", Sharding::Weights}, {"grad", Sharding::Gradients}, {"hybrid", Sharding::None}},
               "grad shards the gradients (ZeRO-2), and full the weights too (ZeRO-3). hybrid is refused.");
  loss_scale.declare(model);

  const config::Section optim = model.section("optim");
  optim.choice("name", name,
               {{"adamw", {Rule::AdamW, false}},
                {"fused_adam", {Rule::AdamW, false}},
                {"distributed_fused_adam", {Rule::AdamW, true}},
                {"mcore_distributed_optim", {Rule::AdamW, true}},
                {"sgd", {Rule::Sgd, false}}},
               "The update rule. All but sgd are AdamW, and the two that say so imply distributed.");
  optim.key("distributed", distributed, "Shard masters and moments over the data ranks (ZeRO-1).");
  optim.key("bucket_cap_mb", bucket_megabytes, "A bucket of gradients is closed once it holds this many MiB.")
      .at_least(1e-4)
      .below(1e6);
  optim.key("overlap_grad_sync", overlap_gradients,
            "Reduce each bucket as the last backward pass completes it.");
  optim.key("overlap_param_sync", overlap_weights, "Gather updated weights during the next forward pass.");
  optim.key("weight_decay", weight_decay, "Decoupled in AdamW, and added to the gradient in SGD.")
      .at_least(0);
  optim.key("betas", betas, "AdamW's two decay rates.").at_least(0).below(1);
  optim.key("eps", epsilon, "Added to AdamW's denominator.").at_least(1e-30);
  optim.key("momentum", momentum, "SGD's momentum.").at_least(0).below(1);
  learning_rate.declare(optim);
}

void OptimizerConfig::check() const {
  if (betas.size() != 2) config::conflict({"model.optim.betas"}, "AdamW takes two betas, as in [0.9, 0.95]");
  if (fsdp && fsdp_sharding == Sharding::None)
    config::conflict({"model.fsdp_sharding_strategy"},
                     "braid shards over all data ranks, not within nodes; use full");
  learning_rate.check();
}

}  // namespace braid
