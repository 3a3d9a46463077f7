#include "megatron_core/module/host_tensors.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/support/error.h"

namespace braid {

HostTensors::HostTensors(const std::vector<LogicalTensor>& tensors) {
  for (const LogicalTensor& tensor : tensors) add(tensor);
}

std::span<float> HostTensors::add(const LogicalTensor& tensor) {
  require(!contains(tensor.name), "there are two tensors called {}", tensor.name);
  tensors_.push_back(tensor);
  entries_[tensor.name] = {tensor.columns, std::vector<float>(tensor.rows * tensor.columns, NAN)};
  return values(tensor.name);
}

void HostTensors::add(const LogicalTensor& tensor, std::span<const float> values) {
  require(std::ssize(values) == tensor.rows * tensor.columns, "{} cannot hold {} values", tensor.name,
          values.size());
  std::ranges::copy(values, add(tensor).begin());
}

void HostTensors::complete_from(const HostTensors& other) {
  for (const LogicalTensor& tensor : other.tensors()) {
    if (!contains(tensor.name)) add(tensor, other.values(tensor.name));
  }
}

void HostTensors::read(const ParameterSpec& /*spec*/, const Piece& piece, std::span<float> values) const {
  const Entry& entry = entries_.at(piece.name);
  float* next = values.data();
  for (int64_t row = piece.rows.begin; row < piece.rows.end; ++row) {
    next = std::copy_n(&entry.values[row * entry.columns + piece.columns.begin], piece.columns.size(), next);
  }
}

void HostTensors::write(const Piece& piece, std::span<const float> values) {
  Entry& entry = entries_.at(piece.name);
  const float* next = values.data();
  for (int64_t row = piece.rows.begin; row < piece.rows.end; ++row, next += piece.columns.size()) {
    std::copy_n(next, piece.columns.size(), &entry.values[row * entry.columns + piece.columns.begin]);
  }
}

}  // namespace braid
