// One tile shape serves every size, and no sum is split, so a row's bits should depend on no other row. The
// kernels use the tensor-core instructions of compute capability 8.0, which later GPUs also have.
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_grouped.h>
#include <cutlass/gemm/kernel/default_gemm_grouped.h>

#include "megatron_core/backend/cuda/grouped_library.h"

namespace braid::cuda {
namespace {

using cutlass::gemm::GemmShape;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

constexpr int kUnit = GroupedProblems::kUnit, kStages = 4;

template <class In, class LayoutA, class LayoutB, class Out>
void run_kernel(Queue& queue, const GroupedProblems& problems) {
  using Epilogue = cutlass::epilogue::thread::LinearCombination<Out, 16 / sizeof(Out), float, float>;
  using Kernel = typename cutlass::gemm::kernel::DefaultGemmGrouped<
      In, LayoutA, cutlass::ComplexTransform::kNone, kUnit, In, LayoutB, cutlass::ComplexTransform::kNone,
      kUnit, Out, RowMajor, float, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
      GemmShape<128, 128, 32>, GemmShape<64, 64, 32>, GemmShape<16, 8, 16>, Epilogue,
      cutlass::gemm::threadblock::GemmBatchedIdentityThreadblockSwizzle, kStages,
      cutlass::gemm::kernel::GroupScheduleMode::kDeviceOnly>::GemmKernel;
  using Product = cutlass::gemm::device::GemmGrouped<Kernel>;
  static_assert(sizeof(cutlass::gemm::GemmCoord) == sizeof(GroupedProblems::Size));

  // As many blocks as the GPU holds at once. Each takes tiles until none is left. A thread keeps to one GPU.
  static thread_local const int blocks = Product::sufficient();
  const auto addresses = [&](int operand) { return problems.addresses + operand * problems.count; };
  const auto strides = [&](int operand) { return problems.strides + operand * problems.count; };
  const typename Product::Arguments arguments(
      reinterpret_cast<cutlass::gemm::GemmCoord*>(problems.sizes), static_cast<int>(problems.count), blocks,
      {problems.scale, problems.addend_factor}, reinterpret_cast<In**>(addresses(GroupedProblems::kA)),
      reinterpret_cast<In**>(addresses(GroupedProblems::kB)),
      reinterpret_cast<Out**>(addresses(GroupedProblems::kAddend)),
      reinterpret_cast<Out**>(addresses(GroupedProblems::kResult)), strides(GroupedProblems::kA),
      strides(GroupedProblems::kB), strides(GroupedProblems::kAddend), strides(GroupedProblems::kResult));
  const bool has_run =
      blocks > 0 && Product()(arguments, nullptr, queue.stream()) == cutlass::Status::kSuccess;
  check(has_run ? cudaSuccess : cudaErrorLaunchFailure, "CUTLASS's grouped product");
}

template <class In>
void run_form(Queue& queue, const GroupedProblems& problems) {
  if (problems.transpose_a) return run_kernel<In, ColumnMajor, RowMajor, float>(queue, problems);
  if (problems.transpose_b) return run_kernel<In, RowMajor, ColumnMajor, In>(queue, problems);
  run_kernel<In, RowMajor, RowMajor, In>(queue, problems);
}

}  // namespace

std::string why_no_grouped_library() { return ""; }

void run_in_library(Queue& queue, const GroupedProblems& problems) {
  if (problems.dtype == DType::BFloat16) return run_form<cutlass::bfloat16_t>(queue, problems);
  run_form<cutlass::half_t>(queue, problems);
}

}  // namespace braid::cuda
