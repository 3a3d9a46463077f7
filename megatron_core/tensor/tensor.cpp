#include "megatron_core/tensor/tensor.h"

#include "megatron_core/support/error.h"

namespace braid {
namespace {

void require_within(Range range, int64_t extent, const char* axis) {
  require(0 <= range.begin && range.begin <= range.end && range.end <= extent,
          "slice: [{}, {}) does not lie within {} {}", range.begin, range.end, extent, axis);
}

}  // namespace

Tensor::Tensor(std::shared_ptr<std::byte> memory, DType dtype, int64_t rows, int64_t columns)
    : memory_(std::move(memory)), dtype_(dtype), rows_(rows), columns_(columns), stride_(columns) {}

std::string Tensor::describe() const { return fmt::format("{}[{}, {}]", name_of(dtype_), rows_, columns_); }

Tensor Tensor::slice_rows(Range rows) const {
  require_within(rows, rows_, "rows");
  Tensor slice = advanced(rows.begin * stride_);
  slice.rows_ = rows.size();
  return slice;
}

Tensor Tensor::slice_columns(Range columns) const {
  require_within(columns, columns_, "columns");
  Tensor slice = advanced(columns.begin);
  slice.columns_ = columns.size();
  return slice;
}

Tensor Tensor::reshape(int64_t rows, int64_t columns) const {
  require(contiguous() && rows * columns == size(), "reshape: [{}, {}] with stride {} cannot become [{}, {}]",
          rows_, columns_, stride_, rows, columns);
  return {memory_, dtype_, rows, columns};
}

Tensor Tensor::advanced(int64_t elements) const {
  Tensor view = *this;
  view.memory_ = {memory_, address() + elements * size_of(dtype_)};
  return view;
}

}  // namespace braid
