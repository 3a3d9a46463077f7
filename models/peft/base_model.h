// The model that a method is attached to, under the names that NeMo, Hugging Face and braid give its parts.
#pragma once

#include "models/hf/tensor_map.h"

namespace braid::peft {

// One logical linear map. Several may be fused in one of braid's layers, and in one of Hugging Face's
// modules.
struct Projection {
  static constexpr int64_t kNoLayer = -1;  // the output layer's

  std::string name;    // model.layers.0.self_attn.k_proj
  std::string weight;  // the logical tensor that holds its weights
  std::string fused;   // the first projection of braid's layer
  std::string module;  // transformer.h.0.attn.c_attn
  Range rows;          // its outputs among that module's
  int64_t inputs = 0;
  int64_t layer = kNoLayer;

  int64_t outputs() const { return rows.size(); }
};

using Projections = std::vector<Projection>;

// NeMo's `layer_selection`: layer numbers from 1. Empty means all.
struct LayerSelection {
  std::vector<int64_t> numbers;

  void declare(const config::Section& method);
};

struct BaseModel {
  BaseModel(const std::string& path_or_name, hf::StoredModel model);

  // The projections of those layers that any of the names, NeMo's or Hugging Face's, stands for. Refuses a
  // name that stands for none, and a layer that the model lacks.
  Projections select(const std::vector<std::string>& names, const LayerSelection& layers) const;
  // Hugging Face's linear modules in forward order, each as its projections.
  std::vector<Projections> modules() const;

  std::string name;  // its lasting name
  hf::StoredModel stored;
  hf::TensorMap files;
  Projections projections;
};

// A hub name as it is, and a folder by its absolute path.
std::string lasting_name(const std::string& path_or_name);
// Whether `ending` is the whole of a dotted path, or its last names.
bool path_ends_with(std::string_view path, std::string_view ending);

}  // namespace braid::peft
