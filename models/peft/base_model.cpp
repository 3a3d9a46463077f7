#include "models/peft/base_model.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "megatron_core/support/text.h"
#include "models/blocks/gpt_model.h"
#include "parallel/layers/linear.h"

namespace braid::peft {
namespace {

constexpr std::string_view kLayers = "model.layers.";

// A name for projections, and the ends of their logical names.
struct Group {
  std::string_view name, members;
};

constexpr std::string_view kAll = "q_proj k_proj v_proj o_proj gate_proj up_proj down_proj";
constexpr auto kGroups = std::to_array<Group>({{"attention_qkv", "q_proj k_proj v_proj"},
                                               {"linear_qkv", "q_proj k_proj v_proj"},
                                               {"attention_dense", "o_proj"},
                                               {"linear_proj", "o_proj"},
                                               {"mlp_fc1", "gate_proj up_proj"},
                                               {"linear_fc1", "gate_proj up_proj"},
                                               {"mlp_fc2", "down_proj"},
                                               {"linear_fc2", "down_proj"},
                                               {"attention", "q_proj k_proj v_proj o_proj"},
                                               {"mlp", "gate_proj up_proj down_proj"},
                                               {"all", kAll},
                                               {"all-linear", kAll},
                                               {"output_layer", "lm_head"}});

bool stands_for(const std::string& name, const Projection& projection) {
  const auto* group = std::ranges::find(kGroups, lowercase(name), &Group::name);
  if (group == kGroups.end()) return path_ends_with(projection.module, lowercase(name));
  return std::ranges::count(split(group->members, ' '), last_name(projection.name)) > 0;
}

int64_t layer_of(const std::string& name) {
  return name.starts_with(kLayers) ? std::stoll(name.substr(kLayers.size())) : Projection::kNoLayer;
}

}  // namespace

void LayerSelection::declare(const config::Section& method) {
  method.key("layer_selection", numbers, "The layers to adapt, numbered from 1. Default: all.").at_least(1);
}

BaseModel::BaseModel(const std::string& path_or_name, hf::StoredModel model)
    : name(lasting_name(path_or_name)), stored(std::move(model)), files(stored) {
  inspect_model(stored.config, [&](Module& whole, const RankGroups& /*groups*/) {
    for (const auto& [slot, layer] : whole.slots_of<LinearShard>()) {
      const LinearShape& shape = layer->shape();
      for (size_t i = 0; i < shape.outputs.size(); ++i) {
        const auto& [output, width] = shape.outputs[i];
        // A tied output layer is a module that has no tensor of its own.
        const auto found = files.places.find(output + ".weight");
        const hf::StoredPlace place =
            found != files.places.end() ? found->second : hf::StoredPlace{output + ".weight"};
        projections.push_back({.name = output,
                               .weight = layer->weights().weight->spec().segments[i].name,
                               .fused = shape.outputs.front().name,
                               .module = place.name.substr(0, place.name.rfind('.')),
                               .rows = Range{0, width}.shifted(place.first_row),
                               .inputs = shape.inputs,
                               .layer = layer_of(output)});
      }
    }
  });
}

Projections BaseModel::select(const std::vector<std::string>& names, const LayerSelection& layers) const {
  for (const int64_t number : layers.numbers) {
    if (number > stored.config.layers)
      refuse("layer_selection has {}, and the model's layers are 1 to {}", number, stored.config.layers);
  }
  Projections chosen = projections;
  std::erase_if(chosen, [&](const Projection& projection) {
    const bool in_layers = layers.numbers.empty() || projection.layer == Projection::kNoLayer ||
                           std::ranges::count(layers.numbers, projection.layer + 1) > 0;
    return !in_layers ||
           std::ranges::none_of(names, [&](const std::string& one) { return stands_for(one, projection); });
  });
  for (const std::string& one : names) {
    if (std::ranges::any_of(chosen, [&](const Projection& found) { return stands_for(one, found); }))
      continue;
    std::set<std::string> own;
    for (const Projection& projection : projections) own.emplace(last_name(projection.module));
    refuse(
        "the target '{}' matches no linear layer{}. This model's are {}; NeMo's names are attention_qkv, "
        "attention_dense, mlp_fc1, mlp_fc2, attention, mlp and all",
        one, layers.numbers.empty() ? "" : " of the selected layers", join({own.begin(), own.end()}, ", "));
  }
  return chosen;
}

std::vector<Projections> BaseModel::modules() const {
  std::vector<Projections> all;
  for (const Projection& projection : projections) {
    if (projection.rows.begin == 0) all.emplace_back();
    all.back().push_back(projection);
  }
  return all;
}

std::string lasting_name(const std::string& path_or_name) {
  return is_folder(path_or_name) ? std::filesystem::canonical(path_or_name).string() : path_or_name;
}

bool path_ends_with(std::string_view path, std::string_view ending) {
  return path.ends_with(ending) &&
         (path.size() == ending.size() || path[path.size() - ending.size() - 1] == '.');
}

}  // namespace braid::peft
