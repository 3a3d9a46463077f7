// Where each logical tensor lies in a family's files.
#pragma once

#include <map>

#include "megatron_core/io/safetensors.h"
#include "megatron_core/module/logical.h"
#include "models/family.h"
#include "models/outline.h"

namespace braid::hf {

// One logical tensor's place in a stored tensor, which may stack several logical ones, and may be transposed.
struct StoredPlace {
  std::string name;
  int64_t first_row = 0;  // before any transpose
  bool transposed = false;
  int64_t earlier_experts_rows = 0;  // in a stack of experts, the stored rows before this expert's

  Block block_of(const Piece& piece) const;
};

// Where a routed expert's tensor lies in transformers' model, which stacks a layer's experts.
struct StackedName {
  int64_t expert = 0;
  std::string experts;    // the path of the layer's experts, with the family's renamings
  std::string parameter;  // gate_up_proj or down_proj, or one of them with _bias
};
// Absent for a tensor of no routed expert.
std::optional<StackedName> stacked_name(const std::string& logical_name, const TensorNames& names);

struct TensorMap {
  // With `stacks_experts` the experts are stacked, even if the family's usual files have them apart.
  explicit TensorMap(const Model& model, bool stacks_experts = false);

  ModelOutline outline;
  TensorNames names;
  std::map<std::string, StoredPlace> places;           // by logical name
  std::map<std::string, std::vector<int64_t>> shapes;  // by stored name
};

// `from` is [rows, columns], and `to` becomes [columns, rows].
void transpose(std::span<const float> from, int64_t rows, std::span<float> to);

}  // namespace braid::hf
