#include "models/peft/methods/lora_files.h"

#include <algorithm>
#include <cmath>

#include "models/peft/module_patterns.h"

namespace braid::peft {
namespace {

constexpr const char* kA = ".lora_A.weight";
constexpr const char* kB = ".lora_B.weight";
constexpr const char* kEmbeddingA = ".lora_embedding_A";
constexpr const char* kEmbeddingB = ".lora_embedding_B";
constexpr const char* kMagnitude = ".lora_magnitude_vector";

// Writes a whole number as an integer, because inference servers read lora_alpha as an integer.
Json as_number(double value) { return value == std::round(value) ? Json(std::llround(value)) : Json(value); }

using Targets = std::vector<const LoraTarget*>;

// By module and expert.
std::map<std::pair<std::string, int64_t>, Targets> targets_by_module(const LoraSpec& lora) {
  std::map<std::pair<std::string, int64_t>, Targets> found;
  for (const LoraTarget& target : lora.targets) {
    for (const Projection& projection : target.projections) {
      Targets& own = found[{projection.module, projection.expert}];
      if (own.empty() || own.back() != &target) own.push_back(&target);
    }
  }
  return found;
}

// Where a module's matrices lie in the file. A layer's experts have one A, with each expert's rows in turn,
// and one B, with the experts' columns interleaved. DoRA's magnitudes follow each other as A's rows do.
struct StoredModule {
  // peft wraps the experts once for each parameter that it adapts, with down_proj outermost.
  StoredModule(const Projections& module, int64_t own_rank, const BaseModel& base,
               const std::set<std::string>& adapted)
      : rank(own_rank), inputs(module.front().inputs), outputs(module.back().rows.end) {
    std::string path = module.front().module;
    if (module.front().expert >= 0) {
      expert = module.front().expert;
      experts = base.model.shape().experts;
      path.resize(path.rfind('.'));
      if (module.front().role != LinearRole::Down && adapted.contains(path + ".down_proj"))
        path += ".base_layer";
    }
    key = StoredAdapter::key(path);
  }

  std::vector<int64_t> a_shape() const { return {experts * rank, inputs}; }
  std::vector<int64_t> b_shape() const { return {outputs, rank * experts}; }
  std::vector<int64_t> magnitude_shape() const { return {experts * outputs}; }
  int64_t in_magnitudes(int64_t row) const { return expert * outputs + row; }
  int64_t in_a(int64_t row) const { return (expert * rank + row) * inputs; }
  int64_t in_b(int64_t row, int64_t column) const { return (row * rank + column) * experts + expert; }

  std::string key;
  int64_t rank, inputs, outputs;
  int64_t expert = 0, experts = 1;
};

void store_module(const LoraSpec& lora, const Targets& targets, const std::string& path,
                  const StoredModule& place, const HostTensors& own, StoredAdapter& stored) {
  const auto array = [&](const char* suffix, const std::vector<int64_t>& shape) -> std::vector<float>& {
    StoredAdapter::Array& found = stored.tensors[place.key + suffix];
    found.shape = shape;
    found.values.resize(shape.front() * (shape.size() > 1 ? shape.back() : 1));
    return found.values;
  };
  std::vector<float>&a = array(kA, place.a_shape()), &b = array(kB, place.b_shape());
  const int64_t each = targets.front()->rank;
  for (int64_t index = 0; index < std::ssize(targets); ++index) {
    const LoraTarget& target = *targets[index];
    std::ranges::copy(own.values(target.a().name), &a[place.in_a(index * each)]);
    for (const Projection& projection : target.projections) {
      if (projection.module != path) continue;
      const std::span<const float> part = own.values(target.b(projection).name);
      for (int64_t i = 0; i < std::ssize(part); ++i)
        b[place.in_b(projection.rows.begin + i / each, index * each + i % each)] = part[i];
      if (lora.decomposed)
        std::ranges::copy(
            own.values(LoraTarget::magnitude(projection).name),
            &array(kMagnitude, place.magnitude_shape())[place.in_magnitudes(projection.rows.begin)]);
    }
  }
}

// The name under which rank_pattern and alpha_pattern know a module.
const std::string& pattern_name(const Projection& first) {
  return first.parameter.empty() ? first.module : first.parameter;
}

void check_settings(const StoredAdapter& stored) {
  stored.allow_only({"r", "lora_alpha", "rank_pattern", "alpha_pattern", "lora_dropout", "use_rslora",
                     "use_dora", "target_modules", "target_parameters", "exclude_modules",
                     "layers_to_transform", "layers_pattern", "fan_in_fan_out", "init_lora_weights",
                     "eva_config", "megatron_core", "qalora_group_size"});
  // The other ways of starting an adapter also change the base's weights.
  const Json init = stored.config.value("init_lora_weights", Json(true));
  if (!init.is_boolean() && init != "gaussian" && init != "eva" && init != "orthogonal") {
    refuse(
        "braid cannot honour init_lora_weights = {}, which changes the base; have peft convert it to plain "
        "LoRA",
        init.dump());
  }
}

// A target without its projections.
LoraTarget sizes_for(const std::string& path, const StoredAdapter& stored) {
  const Json rank = setting_for(stored, "r", "rank_pattern", path);
  const Json alpha = setting_for(stored, "lora_alpha", "alpha_pattern", path);
  if (!rank.is_number_integer() || rank < 1 || !alpha.is_number() || std::abs(alpha.get<double>()) >= 1e9)
    refuse("{} cannot have r = {:.40} and lora_alpha = {:.40}", path, rank.dump(), alpha.dump());
  return {.rank = rank, .alpha = alpha};
}

void store_embedding(const EmbeddingTarget& target, const std::string& path, const HostTensors& own,
                     StoredAdapter& stored) {
  StoredAdapter::Array& a = stored.tensors[StoredAdapter::key(path + kEmbeddingA)];
  a = {{target.rank, target.table.rows}, std::vector<float>(target.a().whole().size())};
  hf::transpose(own.values(target.a().name), target.table.rows, a.values);
  stored.tensors[StoredAdapter::key(path + kEmbeddingB)] = {{target.table.columns, target.rank},
                                                            read_piece(own, target.b().whole())};
}

std::optional<EmbeddingTarget> restore_embedding(StoredAdapter& stored, const BaseModel& base,
                                                 bool decomposed, HostTensors& own) {
  const std::string path = base.embedding_module(), key = StoredAdapter::key(path);
  if (path.empty() || !targets_module(stored.config, path, LinearMap::kNoLayer) || base.is_saved(path))
    return std::nullopt;
  const LoraTarget sizes = sizes_for(path, stored);
  auto target = EmbeddingTarget::of(base, sizes.rank, sizes.alpha, decomposed);
  const std::vector<float> a = stored.take(key + kEmbeddingA, {target.rank, target.table.rows});
  hf::transpose(a, target.rank, own.add(target.a()));
  own.add(target.b(), stored.take(key + kEmbeddingB, {target.table.columns, target.rank}));
  return target;
}

}  // namespace

StoredAdapter store_lora(const LoraSpec& lora, const BaseModel& base, const HostTensors& own) {
  StoredAdapter stored = StoredAdapter::of("LORA", base);
  const EmbeddingTarget table = lora.embedding.value_or(EmbeddingTarget());
  const LoraTarget usual =
      lora.targets.empty() ? LoraTarget{{}, table.rank, table.alpha} : lora.targets.front();
  const auto targets = targets_by_module(lora);
  std::set<std::string> adapted, paths, parameters;
  for (const auto& [module, own_targets] : targets) adapted.insert(module.first);
  Json ranks = Json::object();
  Json alphas = Json::object();
  for (const Projections& module : base.modules()) {
    const Projection& first = module.front();
    const auto found = targets.find({first.module, first.expert});
    if (found == targets.end()) continue;
    const LoraTarget& target = *found->second.front();
    const int64_t rank = target.rank * std::ssize(found->second);
    store_module(lora, found->second, first.module, {module, rank, base, adapted}, own, stored);
    (first.parameter.empty() ? paths : parameters).insert(pattern_name(first));
    const double alpha = target.alpha * (lora.divisor(rank) / lora.divisor(target.rank));
    if (rank != usual.rank) ranks[pattern_name(first)] = rank;
    if (alpha != usual.alpha) alphas[pattern_name(first)] = as_number(alpha);
  }
  if (lora.embedding) {
    const std::string& path = *paths.insert(base.embedding_module()).first;
    store_embedding(table, path, own, stored);
    if (table.rank != usual.rank) ranks[path] = table.rank;
    if (table.alpha != usual.alpha) alphas[path] = as_number(table.alpha);
  }
  if (!parameters.empty()) stored.config["target_parameters"] = parameters;
  if (!parameters.empty() && lora.decomposed) stored.mark_as_beyond_peft();
  // peft will not load an adapter of parameters that has dropout.
  stored.config.update({{"target_modules", endings_of(paths, base)},
                        {"r", usual.rank},
                        {"lora_alpha", as_number(usual.alpha)},
                        {"rank_pattern", ranks},
                        {"alpha_pattern", alphas},
                        {"lora_dropout", as_written(parameters.empty() ? lora.dropout : 0)},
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
  lora.embedding = restore_embedding(stored, base, lora.decomposed, own);
  const std::vector<Projections> modules = targeted_modules(stored.config, base, lora.embedding.has_value());
  std::set<std::string> adapted;
  for (const Projections& module : modules) adapted.insert(module.front().module);
  std::map<std::string, std::array<std::vector<float>, 3>> of_layer;  // A, B and the magnitudes, by key
  for (const Projections& module : modules) {
    LoraTarget& target = lora.targets.emplace_back(sizes_for(pattern_name(module.front()), stored));
    target.projections = module;
    const StoredModule place(module, target.rank, base, adapted);
    if (!of_layer.contains(place.key)) {
      if (module.front().expert < 0) of_layer.clear();
      of_layer[place.key] = {stored.take(place.key + kA, place.a_shape()),
                             stored.take(place.key + kB, place.b_shape()),
                             lora.decomposed ? stored.take(place.key + kMagnitude, place.magnitude_shape())
                                             : std::vector<float>()};
    }
    const auto& [a, b, magnitudes] = of_layer.at(place.key);
    own.add(target.a(), std::span(a).subspan(place.in_a(0), target.rank * place.inputs));
    for (const Projection& projection : module) {
      const Range rows = projection.rows;
      const std::span<float> part = own.add(target.b(projection));
      for (int64_t i = 0; i < std::ssize(part); ++i)
        part[i] = b[place.in_b(rows.begin + i / target.rank, i % target.rank)];
      if (lora.decomposed)
        own.add(LoraTarget::magnitude(projection),
                std::span(magnitudes).subspan(place.in_magnitudes(rows.begin), rows.size()));
    }
  }
  return lora;
}

}  // namespace braid::peft
