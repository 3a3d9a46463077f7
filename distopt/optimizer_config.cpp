#include "distopt/optimizer_config.h"

#include <algorithm>
#include <numeric>

#include "megatron_core/support/text.h"

namespace braid {

using config::OnResume;

namespace {

using Rules = std::vector<std::shared_ptr<UpdateRule>>;

// Returns the rule and its entry for the name `text`. Both are null if no rule has that name.
std::pair<const UpdateRule*, const UpdateRule::Name*> find_rule(const Rules& rules, std::string_view text) {
  for (const auto& rule : rules) {
    const auto name = std::ranges::find(rule->names, text, &UpdateRule::Name::text);
    if (name != rule->names.end()) return {rule.get(), &*name};
  }
  return {};
}

// The choices of model.optim.name. Synonyms are all written back as the first name with their meaning.
std::vector<std::pair<std::string, std::string>> rule_choices(const Rules& rules) {
  std::vector<std::pair<std::string, std::string>> choices;
  for (const auto& rule : rules) {
    for (const auto& [text, implies_distributed] : rule->names)
      choices.emplace_back(
          text,
          std::ranges::find(rule->names, implies_distributed, &UpdateRule::Name::implies_distributed)->text);
  }
  return choices;
}

}  // namespace

const char* name_of(FsdpStrategy strategy) {
  return strategy == FsdpStrategy::Full ? "full" : strategy == FsdpStrategy::Hybrid ? "hybrid" : "grad";
}

void OptimizerConfig::apply(Device& device, const ParameterSpec& spec, kernel::Update update,
                            std::span<const Tensor> moments, int64_t step) const {
  if (spec.sign_step) {
    update.learning_rate = *spec.sign_step;
    return device.run(kernel::Sgd{update});
  }
  update = completed(spec, update);
  const MatrixRule* whole = matrix_rule(spec);
  if (whole == nullptr) return rule().apply(device, update, moments, step);
  const Tensor proposal = whole->propose(device, update, moments.front())
                              .reshape(update.master.size() / spec.columns, spec.columns);
  const auto [dtype, precision] = matrix_arithmetic;
  const Tensor matrix = device.cast(proposal, dtype);
  whole->transform_maps(device, matrix, spec.segments.front().turns, precision);
  whole->finish(device, update, device.cast(matrix, DType::Float32).flat());
}

kernel::Update OptimizerConfig::completed(const ParameterSpec& spec, kernel::Update update) const {
  update.max_norm = max_gradient_norm;
  update.weight_decay = spec.decayed || decay_norms_and_biases ? weight_decay : 0;
  return update;
}

const UpdateRule& OptimizerConfig::rule() const { return *find_rule(rules, name).first; }

bool OptimizerConfig::is_distributed() const {
  return distributed || fsdp || find_rule(rules, name).second->implies_distributed;
}

void OptimizerConfig::declare(const config::Section& root, const config::Condition& is_fp16,
                              const config::Condition& has_frozen_base) {
  root.section("trainer")
      .key("gradient_clip_val", max_gradient_norm,
           "The largest gradient norm that an update uses. 0: no clipping.")
      .on_resume(OnResume::Applies)
      .at_least(0);
  const config::Section model = root.section("model");
  model
      .key("do_layer_norm_weight_decay", decay_norms_and_biases,
           "Decay norm weights and biases too. On a frozen base, all that trains is decayed anyway.")
      .on_resume(OnResume::Applies)
      .unused_if(has_frozen_base, "on a frozen base, all that trains is decayed");
  model
      .key("fsdp", fsdp,
           "Shard gradients, and by default weights, over the data ranks. It implies optim.distributed.")
      .on_resume(OnResume::Free);
  model
      .choice(
          "fsdp_sharding_strategy", fsdp_strategy,
          {{"full", FsdpStrategy::Full}, {"grad", FsdpStrategy::Gradients}, {"hybrid", FsdpStrategy::Hybrid}},
          "grad shards the gradients (ZeRO-2), and full the weights too (ZeRO-3). hybrid is full within "
          "groups of fsdp_shard_size ranks.")
      .on_resume(OnResume::Free)
      .unused_if([this] { return !fsdp; }, "model.fsdp is false");
  model
      .key("fsdp_shard_size", shard_size,
           "Under hybrid FSDP, the context and data ranks that share one replica. Default: those of a node.")
      .on_resume(OnResume::Free)
      .at_least(1)
      .unused_if([this] { return !fsdp || fsdp_strategy != FsdpStrategy::Hybrid; }, "FSDP is not hybrid");
  loss_scale.declare(
      model.on_resume(OnResume::Applies).unused_if(std::not_fn(is_fp16), "the precision is not 16"));

  const config::Section optim = model.section("optim");
  optim
      .choice(
          "name", name, rule_choices(rules),
          "The update rule. The two names with `distributed` in them are AdamW, and imply optim.distributed.")
      .on_resume(OnResume::SameOptimizer)
      .compared_by([known = rules](const std::string& text) -> std::string {
        const UpdateRule* found = find_rule(known, text).first;
        return found != nullptr ? found->title : text;
      });
  optim.key("distributed", distributed, "Shard masters and moments over the data ranks (ZeRO-1).")
      .on_resume(OnResume::Free);
  optim
      .choice("dtype", moment_type,
              {{"fp32", DType::Float32},
               {"32", DType::Float32},
               {"float32", DType::Float32},
               {"bf16", DType::BFloat16},
               {"bfloat16", DType::BFloat16}},
              "The type of the moments. bf16 halves their memory, and rounds them stochastically. Masters "
              "are always fp32.")
      .on_resume(OnResume::Applies)
      .unused_if([this] { return rule().state({}).empty(); }, "the optimizer keeps no moments");
  optim.key("bucket_cap_mb", bucket_megabytes, "A bucket of gradients is closed once it holds this many MiB.")
      .on_resume(OnResume::Free)
      .at_least(1e-4)
      .below(1e6);
  optim
      .key("overlap_grad_sync", overlap_gradients,
           "Reduce each bucket as the last backward pass completes it.")
      .on_resume(OnResume::Free)
      .unused_if([this] { return fsdp; }, kWhyFsdpIsDense);
  optim.key("overlap_param_sync", overlap_weights, "Gather updated weights during the next forward pass.")
      .on_resume(OnResume::Free)
      .unused_if([this] { return !is_distributed(); }, "the optimizer is not distributed");
  optim
      .key("weight_decay", weight_decay,
           "The weight decay: decoupled in AdamW and Muon, and added to the gradient in SGD.")
      .on_resume(OnResume::Applies)
      .at_least(0);
  for (const auto& each : rules) {
    each->declare(optim.on_resume(OnResume::Applies).unused_when([this, own = each.get()] {
      return &rule() == own || rule().helper == own ? "" : fmt::format("the optimizer is {}", rule().title);
    }));
  }
  learning_rate.declare(optim.on_resume(OnResume::Applies));
}

void OptimizerConfig::check() const {
  for (const auto& each : rules) each->check();
}

int OptimizerConfig::shard_size_in(const Layout& layout) const {
  if (!fsdp || fsdp_strategy != FsdpStrategy::Hybrid) return 0;
  const int replicas = layout.context_size * layout.data_size();
  const int size = shard_size.value_or(std::gcd(replicas, std::max(1, layout.devices / layout.tensor_size)));
  if (replicas % size != 0) {
    config::conflict({"model.fsdp_shard_size", "trainer.devices"},
                     "shards are taken from context {} x data {} ranks, so their number can be {}",
                     layout.context_size, layout.data_size(), list_divisors(replicas));
  }
  return size;
}

}  // namespace braid
