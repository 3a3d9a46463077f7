// Random operands for one run of an operation's case, on one device.
#pragma once

#include <functional>

#include "megatron_core/backend/device.h"

namespace braid {

// The dimensions of a case's operands. Each case gives the three numbers its own meaning.
struct CaseSize {
  int64_t rows = 0;
  int64_t width = 0;
  int64_t depth = 0;
};

// Two sets of operands that are asked for the same tensors, in the same order, hold the same values.
class Operands : Pinned {
 public:
  // Aligned and Strided tensors lie between guard values, and are all kept for `error_beside`. Strided
  // matrices are slices of columns. Timed tensors have no guards, and their values repeat, so that large
  // tensors are quick to fill.
  enum class Kind { Aligned, Strided, Timed };
  // A Runner, if given, receives each operation of the case in place of the device.
  using Runner = std::function<void(kernel::Operation)>;

  Operands(Device& device, DType type, CaseSize case_size, Kind kind, Runner runner = {})
      : dtype(type), size(case_size), device_(device), kind_(kind), runner_(std::move(runner)) {}

  template <class Op>
  void run(const Op& op) {
    runner_ ? runner_(&op) : device_.run(op);
  }
  bool is_strided() const { return kind_ == Kind::Strided; }

  Tensor matrix(int64_t rows, int64_t columns, DType type) {
    return add(rows, columns, type, is_strided() ? 3 : 0);
  }
  Tensor matrix(int64_t rows, int64_t columns) { return matrix(rows, columns, dtype); }
  Tensor matrix() { return matrix(size.rows, size.width); }
  // A contiguous matrix, even when the operands are Strided.
  Tensor packed(int64_t rows, int64_t columns, DType type) { return add(rows, columns, type, 0); }
  Tensor floats(int64_t count) { return packed(count, 1, DType::Float32); }
  Tensor positive_floats(int64_t count);
  // Random integers in [0, limit).
  Tensor integers(int64_t rows, int64_t columns, int32_t limit);
  template <class T>
  Tensor given(const std::vector<T>& values, int64_t columns = 1) {
    return kept_.emplace_back(device_.upload(values, columns));
  }
  // A tensor for values that each backend may keep in its own way. `error_beside` does not compare it.
  Tensor private_floats(int64_t rows, int64_t columns, float value = 0);
  // Likewise, and without values.
  Tensor workspace(int64_t rows, int64_t columns, DType type) {
    return kept_.emplace_back(device_.empty(type, rows, columns));
  }
  kernel::DropoutMask mask(int64_t rows, float probability) {
    return {probability, {7}, integers(rows, 2, 1000), 3};
  }

  // The worst tensor's relative L2 error; infinite if a guard value differs or any value is not finite.
  double error_beside(const Operands& reference) const;

  const DType dtype;
  const CaseSize size;

 private:
  struct Guarded {
    Tensor whole;
    int64_t margin;  // guard columns on each side
  };

  Tensor add(int64_t rows, int64_t columns, DType type, int64_t margin);

  Device& device_;
  Kind kind_;
  Runner runner_;
  RandomKey key_;
  std::vector<Guarded> guarded_;
  std::vector<Tensor> kept_;
};

}  // namespace braid
