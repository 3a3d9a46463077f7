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

  Block block_of(const Piece& piece) const;
};

struct TensorMap {
  explicit TensorMap(const Model& model);

  ModelOutline outline;
  TensorNames names;
  std::map<std::string, StoredPlace> places;           // by logical name
  std::map<std::string, std::vector<int64_t>> shapes;  // by stored name
};

// `from` is [rows, columns], and `to` becomes [columns, rows].
void transpose(std::span<const float> from, int64_t rows, std::span<float> to);

}  // namespace braid::hf
