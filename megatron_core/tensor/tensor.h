// A row-major matrix in a backend's memory. Activations are [tokens, features], and a vector is one column.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "megatron_core/support/range.h"
#include "megatron_core/tensor/dtype.h"

namespace braid {

// A Tensor is a handle: copies and slices share the memory, which returns to its pool when the last handle
// goes. A default-constructed Tensor is absent, which is how an operation's optional operand is left out.
class Tensor {
 public:
  Tensor() = default;
  Tensor(std::shared_ptr<std::byte> memory, DType dtype, int64_t rows, int64_t columns);

  explicit operator bool() const { return memory_ != nullptr; }
  DType dtype() const { return dtype_; }
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  int64_t stride() const { return stride_; }  // elements from one row to the next
  int64_t size() const { return rows_ * columns_; }
  int64_t bytes() const { return size() * size_of(dtype_); }
  bool contiguous() const { return stride_ == columns_ || rows_ <= 1; }
  std::string describe() const;  // "bf16[3, 4]"

  Tensor slice_rows(Range rows) const;
  Tensor slice_columns(Range columns) const;
  Tensor reshape(int64_t rows, int64_t columns) const;
  Tensor flat() const { return reshape(size(), 1); }

  // A device address. Only backends and transports may dereference it.
  std::byte* address() const { return memory_.get(); }
  std::byte* address(int64_t row, int64_t column = 0) const {
    return address() + (row * stride_ + column) * size_of(dtype_);
  }
  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(address()) + index * stride_;
  }

 private:
  Tensor advanced(int64_t elements) const;

  std::shared_ptr<std::byte> memory_;
  DType dtype_ = DType::Float32;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t stride_ = 0;
};

// The whole tensor as one row. An absent tensor stays absent.
inline Tensor as_row(const Tensor& tensor) { return tensor ? tensor.reshape(1, tensor.size()) : tensor; }

}  // namespace braid
