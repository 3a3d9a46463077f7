#include "megatron_core/backend/device.h"

#include <fmt/core.h>

#include "megatron_core/support/memory.h"

namespace braid {

void Device::run_timed(kernel::Operation operation, const char* name) {
  const kernel::Work work = kernel::work_of(operation);
  const Timed timed(timeline_, name, TimeSpan::Kind::Operation);
  TimeSpan& span = timeline_->back();
  span.flops = work.matrix_flops;
  span.bytes = work.bytes;
  span.device_seconds = backend_->submit_timed(operation);
}

Tensor Device::empty(DType dtype, int64_t rows, int64_t columns, Purpose purpose) {
  const int64_t bytes = rows * columns * size_of(dtype);
  try {
    return {pool_.allocate(bytes, purpose), dtype, rows, columns};
  } catch (const OutOfMemory& reason) {
    throw OutOfMemory(fmt::format("a tensor {}[{}, {}] needs {} MB beside this rank's {} MB, and {}",
                                  name_of(dtype), rows, columns, ceil_div(bytes, 1 << 20),
                                  pool_.usage().in_use >> 20, reason.what()));
  }
}

Tensor Device::zeros(DType dtype, int64_t rows, int64_t columns, Purpose purpose) {
  Tensor tensor = empty(dtype, rows, columns, purpose);
  run(kernel::Fill{.out = tensor});
  return tensor;
}

Tensor Device::cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor converted = empty(dtype, tensor.rows(), tensor.columns());
  run(kernel::Copy{.in = tensor, .out = converted});
  return converted;
}

Tensor Device::contiguous(const Tensor& tensor) {
  if (tensor.contiguous()) return tensor;
  Tensor copy = empty_like(tensor);
  run(kernel::Copy{.in = tensor, .out = copy});
  return copy;
}

void Device::scale(const Tensor& tensor, float factor) {
  if (factor != 1) run(kernel::Copy{.in = tensor, .out = tensor, .scale = factor});
}

Tensor Device::upload(std::span<const int32_t> values, int64_t columns) {
  Tensor tensor = empty(DType::Int32, std::ssize(values) / columns, columns);
  backend_->write(values.data(), tensor);
  return tensor;
}

Tensor Device::upload(std::span<const float> values, int64_t columns) {
  Tensor tensor = empty(DType::Float32, std::ssize(values) / columns, columns);
  backend_->write(values.data(), tensor);
  return tensor;
}

std::vector<float> Device::download(const Tensor& tensor) {
  Tensor packed = tensor;
  if (tensor.dtype() != DType::Float32 || !tensor.contiguous()) {
    packed = empty(DType::Float32, tensor.rows(), tensor.columns());
    run(kernel::Copy{.in = tensor, .out = packed});
  }
  std::vector<float> values(tensor.size());
  backend_->read(packed, values.data());
  return values;
}

}  // namespace braid
