#include "models/peft/methods/lora_files.h"

#include <algorithm>
#include <cmath>

#include "models/peft/module_patterns.h"

namespace braid::peft {
namespace {

constexpr const char* kA = ".lora_A.weight";
constexpr const char* kB = ".lora_B.weight";
constexpr const char* kMagnitude = ".lora_magnitude_vector";

// Writes a whole number as an integer, because inference servers read lora_alpha as an integer.
Json as_number(double value) { return value == std::round(value) ? Json(std::llround(value)) : Json(value); }

std::vector<const LoraTarget*> targets_in(const LoraSpec& lora, const std::string& module) {
  std::vector<const LoraTarget*> found;
  for (const LoraTarget& target : lora.targets) {
    if (std::ranges::count(target.projections, module, &Projection::module) > 0) found.push_back(&target);
  }
  return found;
}

// Returns the module's LoRA rank, or 0 if the module is not a target.
int64_t store_module(const LoraSpec& lora, const Projections& module, const HostTensors& own,
                     StoredAdapter& stored) {
  const std::string& path = module.front().module;
  const std::vector<const LoraTarget*> targets = targets_in(lora, path);
  if (targets.empty()) return 0;
  const int64_t outputs = module.back().rows.end;
  const int64_t each = targets.front()->rank;
  const int64_t rank = each * std::ssize(targets);
  std::vector<float> a;
  std::vector<float> b(outputs * rank);
  std::vector<float> magnitudes(outputs);
  for (int64_t index = 0; index < std::ssize(targets); ++index) {
    const LoraTarget& target = *targets[index];
    std::ranges::copy(own.values(target.a().name), std::back_inserter(a));
    for (const Projection& projection : target.projections) {
      if (projection.module != path) continue;
      const std::span<const float> part = own.values(target.b(projection).name);
      for (int64_t row = 0; row < projection.outputs; ++row)
        std::copy_n(&part[row * each], each, &b[(projection.rows.begin + row) * rank + index * each]);
      if (lora.decomposed)
        std::ranges::copy(own.values(LoraTarget::magnitude(projection).name),
                          &magnitudes[projection.rows.begin]);
    }
  }
  const std::string key = StoredAdapter::key(path);
  stored.tensors[key + kA] = {{rank, module.front().inputs}, std::move(a)};
  stored.tensors[key + kB] = {{outputs, rank}, std::move(b)};
  if (lora.decomposed) stored.tensors[key + kMagnitude] = {{outputs}, std::move(magnitudes)};
  return rank;
}

void check_settings(const StoredAdapter& stored) {
  stored.allow_only({"r", "lora_alpha", "rank_pattern", "alpha_pattern", "lora_dropout", "use_rslora",
                     "use_dora", "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern",
                     "fan_in_fan_out", "init_lora_weights", "eva_config", "megatron_core",
                     "qalora_group_size"});
  // The other ways of starting an adapter also change the base's weights.
  const Json init = stored.config.value("init_lora_weights", Json(true));
  if (!init.is_boolean() && init != "gaussian" && init != "eva" && init != "orthogonal") {
    refuse(
        "braid cannot honour init_lora_weights = {}, which changes the base; have peft convert it to plain "
        "LoRA",
        init.dump());
  }
}

LoraTarget target_for(const Projections& module, const StoredAdapter& stored) {
  const Json rank = setting_for(stored, "r", "rank_pattern", module.front().module);
  const Json alpha = setting_for(stored, "lora_alpha", "alpha_pattern", module.front().module);
  if (!rank.is_number_integer() || rank < 1 || !alpha.is_number() || std::abs(alpha.get<double>()) >= 1e9)
    refuse("{} cannot have r = {:.40} and lora_alpha = {:.40}", module.front().module, rank.dump(),
           alpha.dump());
  return {module, rank, alpha};
}

}  // namespace

StoredAdapter store_lora(const LoraSpec& lora, const BaseModel& base, const HostTensors& own) {
  StoredAdapter stored = StoredAdapter::of("LORA", base);
  const LoraTarget& usual = lora.targets.front();
  std::set<std::string> paths;
  Json ranks = Json::object();
  Json alphas = Json::object();
  for (const Projections& module : base.modules()) {
    const std::string& path = module.front().module;
    const int64_t rank = store_module(lora, module, own, stored);
    if (rank == 0) continue;
    paths.insert(path);
    const LoraTarget& target = *targets_in(lora, path).front();
    const double alpha = target.alpha * (lora.divisor(rank) / lora.divisor(target.rank));
    if (rank != usual.rank) ranks[path] = rank;
    if (alpha != usual.alpha) alphas[path] = as_number(alpha);
  }
  stored.config.update({{"target_modules", endings_of(paths, base)},
                        {"r", usual.rank},
                        {"lora_alpha", as_number(usual.alpha)},
                        {"rank_pattern", ranks},
                        {"alpha_pattern", alphas},
                        {"lora_dropout", as_written(lora.dropout)},
                        {"use_rslora", lora.rank_stabilized},
                        {"use_dora", lora.decomposed},
                        {"fan_in_fan_out", base.files.names.transposes_linear_weights},
                        {"bias", "none"}});
  return stored;
}

LoraSpec restore_lora(StoredAdapter& stored, const BaseModel& base, HostTensors& own) {
  check_settings(stored);
  LoraSpec lora{.dropout = get_or(stored.config, "lora_dropout", 0.F),
                .rank_stabilized = get_or(stored.config, "use_rslora", false),
                .decomposed = get_or(stored.config, "use_dora", false)};
  if (lora.dropout < 0 || lora.dropout >= 1)
    refuse("lora_dropout is {}, and must be from 0 to below 1", lora.dropout);
  for (const Projections& module : targeted_modules(stored.config, base)) {
    const LoraTarget& target = lora.targets.emplace_back(target_for(module, stored));
    const std::string key = StoredAdapter::key(module.front().module);
    const int64_t outputs = module.back().rows.end;
    own.add(target.a(), stored.take(key + kA, {target.rank, module.front().inputs}));
    const std::vector<float> b = stored.take(key + kB, {outputs, target.rank});
    const std::vector<float> magnitudes =
        lora.decomposed ? stored.take(key + kMagnitude, {outputs}) : std::vector<float>();
    for (const Projection& projection : module) {
      const Range rows = projection.rows;
      own.add(target.b(projection),
              std::span(b).subspan(rows.begin * target.rank, rows.size() * target.rank));
      if (lora.decomposed)
        own.add(LoraTarget::magnitude(projection), std::span(magnitudes).subspan(rows.begin, rows.size()));
    }
  }
  return lora;
}

}  // namespace braid::peft
