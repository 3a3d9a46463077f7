// The compact forms in which a frozen matrix can be kept. Each is one file in this folder. A matrix is
// encoded whole, so no layout changes a value. A parameter without a format holds plain values of its type.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "megatron_core/tensor/tensor.h"

namespace braid {

namespace kernel {
struct EncodedRows;
}

// A rank's rectangle of a whole matrix.
struct MatrixPart {
  int64_t rows = 0, columns = 0;
  int64_t first = 0;   // the place of the part's first element in the flattened matrix
  int64_t stride = 0;  // the matrix's columns
};

// A whole matrix on the host.
class EncodedMatrix {
 public:
  virtual ~EncodedMatrix() = default;
  virtual void decode(Range rows, Range columns, std::span<float> out) const = 0;
  // What a rank keeps of it, in 32-bit words.
  virtual std::vector<int32_t> pack(const MatrixPart& part) const = 0;
};

using EncodedPointer = std::shared_ptr<const EncodedMatrix>;
// Fills in some whole rows of a matrix.
using RowReader = std::function<void(Range rows, std::span<float> values)>;

class WeightFormat {
 public:
  virtual ~WeightFormat() = default;
  virtual EncodedPointer encode(int64_t rows, int64_t columns, const RowReader& read) const = 0;
  virtual int64_t words(const MatrixPart& part) const = 0;
  // A packed part from one of its rows on, as the backends' operations take it.
  virtual kernel::EncodedRows operand(const Tensor& words, const MatrixPart& part, int64_t row) const = 0;
};

}  // namespace braid
