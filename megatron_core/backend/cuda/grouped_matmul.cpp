#include "megatron_core/backend/cuda/grouped_matmul.h"

#include <algorithm>

#include "megatron_core/backend/cuda/kernels.h"

namespace braid::cuda {
namespace {

// The number of rows plays no part, so a row takes the same path in any batch.
bool suits_library(const kernel::GroupedGemm& op) {
  const kernel::Gemm& product = op.product;
  const auto is_in_units = [](const Tensor& tensor) {
    return tensor.columns() % GroupedProblems::kUnit == 0 && alignment_of(tensor, tensor.stride()) >= 16;
  };
  const DType of_result = product.transpose_a ? DType::Float32 : product.a.dtype();
  return is_in_units(product.a) && is_in_units(product.b) && is_in_units(product.out) &&
         product.out.dtype() == of_result &&
         (!product.bias ||
          (!product.accumulate && product.bias.dtype() == of_result && is_in_units(product.bias)));
}

kernel::GroupedGemm for_groups(kernel::GroupedGemm op, Range groups) {
  op.offsets = op.offsets.slice_rows({groups.begin, groups.end + 1});
  if (op.product.b) op.product.b = op.product.b.slice_rows(groups);
  if (op.product.bias) op.product.bias = op.product.bias.slice_rows(groups);
  for (kernel::EncodedBand& band : op.encoded_b) band.in.words = band.in.words.slice_rows(groups);
  return op;
}

}  // namespace

void GroupedMatmul::run(const kernel::GroupedGemm& op) {
  if (op.product.a.rows() == 0) return;
  op.product.b&& op.product.b.dtype() == op.product.a.dtype() ? multiply(op) : run_converted(op);
  if (op.rounding) cuda::run(queue_, *op.rounding);
}

void GroupedMatmul::run_converted(const kernel::GroupedGemm& op) {
  const DType dtype = op.product.a.dtype();
  const int64_t elements = op.product.a.columns() * op.product.out.columns();
  const int64_t most = std::max<int64_t>(1, converted_bytes_ / (elements * size_of(dtype)));
  for (int64_t first = 0; first < op.groups(); first += most) {
    kernel::GroupedGemm part = for_groups(op, block_at(first, most, op.groups()));
    const Tensor stack = queue_.scratch(Queue::Scratch::PaddedB, dtype, part.groups(), elements);
    convert_stack(queue_, part, stack);
    part.product.b = stack;
    multiply(part);
  }
}

void GroupedMatmul::multiply(const kernel::GroupedGemm& op) {
  if (suits_library(op) && why_not_library(op.product.a.dtype()).empty())
    return run_in_library(queue_, list_problems(queue_, op));
  Tensor leaf_marks;
  if (!op.leaf_ends.empty()) {
    std::vector<int32_t> marks(op.leaf_ends.back());
    for (const int64_t end : op.leaf_ends) marks[end - 1] = 1;
    leaf_marks = queue_.scratch(Queue::Scratch::Partial, DType::Int32, std::ssize(marks));
    backend_.write(marks.data(), leaf_marks);
  }
  multiply_groups(queue_, op, leaf_marks);
}

std::string GroupedMatmul::why_not_library(DType dtype) {
  if (matmul_.is_invariant()) return "exact mode needs the same order of summation in every layout";
  if (size_of(dtype) != 2) return "braid gives CUTLASS only 16-bit products";
  if (!trials_.contains(dtype)) trials_[dtype] = try_grouped_library(backend_, queue_, dtype);
  return trials_[dtype];
}

std::string GroupedMatmul::prepare(DType dtype) {
  const std::string reason = why_not_library(dtype);
  return reason.empty() ? "grouped by CUTLASS, where a rank's widths are multiples of 8"
                        : "grouped by braid's own kernel, without tensor cores, since " + reason;
}

}  // namespace braid::cuda
