#include "models/hf/tensor_map.h"

#include <algorithm>
#include <set>

namespace braid::hf {

namespace {

// Removes an expert's number from a logical name, and returns it; -1 if the tensor is no expert's.
int64_t take_expert_number(std::string& name) {
  constexpr std::string_view kBefore = ".experts.";
  const size_t found = name.find(kBefore);
  if (found == std::string::npos) return -1;
  size_t digits = 0;
  const int64_t number = std::stoll(name.substr(found + kBefore.size()), &digits);
  name.erase(found + kBefore.size(), digits + 1);
  return number;
}

}  // namespace

Block StoredPlace::block_of(const Piece& piece) const {
  const Range rows = piece.rows.shifted(first_row);
  return transposed ? Block{piece.columns, rows} : Block{rows, piece.columns};
}

TensorMap::TensorMap(const Model& model) : outline(outline_of(model)), names(model.family->tensor_names()) {
  std::set<std::string> transposed_weights;
  for (const LinearMap& linear : outline.linear_maps) {
    if (names.transposes_linear_weights && !linear.is_output_layer())
      transposed_weights.insert(linear.weight);
  }
  std::map<std::string, int64_t> stacked_rows;
  for (const LogicalTensor& tensor : outline.tensors) {
    std::string name = tensor.name;
    const int64_t expert = names.stacks_experts ? take_expert_number(name) : -1;
    name = names.renamed(name);
    const bool transposed = transposed_weights.contains(tensor.name);
    int64_t& rows = stacked_rows[name];
    places[tensor.name] = {name, rows, transposed};
    rows += tensor.rows;
    shapes[name] = tensor.is_vector ? std::vector{rows}
                   : transposed     ? std::vector{tensor.columns, rows}
                                    : std::vector{rows, tensor.columns};
    if (std::ranges::any_of(names.convolutions,
                            [&](std::string_view ending) { return name.ends_with(ending); }))
      shapes[name] = {rows, 1, tensor.columns};
    if (expert >= 0) shapes[name] = {expert + 1, rows / (expert + 1), tensor.columns};
  }
}

void transpose(std::span<const float> from, int64_t rows, std::span<float> to) {
  constexpr int64_t kBand = 16;  // a cache line of each output row at a time
  const int64_t columns = std::ssize(from) / rows;
  for (int64_t first = 0; first < rows; first += kBand) {
    const Range band = block_at(first, kBand, rows);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = band.begin; row < band.end; ++row)
        to[column * rows + row] = from[row * columns + column];
    }
  }
}

}  // namespace braid::hf
