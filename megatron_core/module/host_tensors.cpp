#include "megatron_core/module/host_tensors.h"

#include <algorithm>
#include <cmath>

namespace braid {

HostTensors::HostTensors(std::vector<LogicalTensor> tensors) : tensors_(std::move(tensors)) {
  for (const LogicalTensor& tensor : tensors_) {
    entries_[tensor.name] = {tensor.columns, std::vector<float>(tensor.rows * tensor.columns, NAN)};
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
