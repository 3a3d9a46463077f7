// The model that a method is attached to, under the names that NeMo, Hugging Face and braid give its parts.
#pragma once

#include "models/hf/tensor_map.h"

namespace braid::peft {

// A linear map, and its place in Hugging Face's modules, each of which may stack several.
struct Projection : LinearMap {
  std::string module;  // the module's path
  Range rows;          // its outputs among the module's
};

using Projections = std::vector<Projection>;

// NeMo's `layer_selection`: layer numbers from 1. Empty means all.
struct LayerSelection {
  std::vector<int64_t> numbers;

  void declare(const config::Section& method);
};

struct BaseModel {
  BaseModel(const std::string& path_or_name, Model frozen);

  // The projections of those layers that any of the names, NeMo's or Hugging Face's, stands for. Refuses a
  // name that stands for none, and a layer that the model lacks.
  Projections select(const std::vector<std::string>& names, const LayerSelection& layers) const;
  // The same for projections with these roles. Refuses a model that lacks one of them; `method` is for that
  // message.
  Projections select_roles(const std::vector<LinearRole>& roles, const LayerSelection& layers,
                           std::string_view method) const;
  // Refuses a model that has none.
  const Projection& output_layer() const;
  // Hugging Face's linear modules in forward order, each as its projections.
  std::vector<Projections> modules() const;

  std::string name;  // its lasting name
  Model model;
  hf::TensorMap files;
  Projections projections;
};

// A hub name as it is, and a folder by its absolute path.
std::string lasting_name(const std::string& path_or_name);
// Whether `ending` is the whole of a dotted path, or its last names.
bool path_ends_with(std::string_view path, std::string_view ending);

}  // namespace braid::peft
