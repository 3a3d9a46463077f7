#include <fmt/core.h>

#include "megatron_core/backend/cuda/grouped_matmul.h"
#include "megatron_core/backend/cuda/trial_memory.h"

namespace braid::cuda {
namespace {

// No size fills whole tiles, and there are groups with no row, with one, and with more than a tile's.
class GroupedTrial {
 public:
  GroupedTrial(Backend& backend, Queue& queue, DType dtype)
      : backend_(backend), queue_(queue), dtype_(dtype), memory_(backend) {}

  std::string run() {
    const Tensor in = random(kRows, kInputs), wide = random(kRows, kOutputs);
    const Tensor stack = random(kGroups, kOutputs * kInputs);
    const kernel::Gemm forward{in, stack, random(kRows, kOutputs), random(kGroups, kOutputs), false, true};
    const std::array<std::pair<const char*, kernel::Gemm>, 4> products{{
        {"product with a bias", forward},
        {"added product",
         {.a = in, .b = stack, .out = wide, .transpose_b = true, .accumulate = true, .scale = 0.1F}},
        {"input gradient", {.a = wide, .b = stack, .out = in}},
        {"weight gradient",
         {wide, in, memory_.random(DType::Float32, kGroups, kOutputs * kInputs), {}, true, false, true}},
    }};
    for (const auto& [name, product] : products) {
      const kernel::GroupedGemm own = with_copy_of_out(product), fused = with_copy_of_out(product);
      multiply_groups(queue_, own, {});
      run_in_library(queue_, list_problems(queue_, fused));
      if (std::string fault = memory_.difference(name, own.product.out, fused.product.out, "CUTLASS");
          !fault.empty())
        return fault;
    }
    return has_rows_apart(forward) ? "" : "in a trial, CUTLASS gave a row other bits alone than among others";
  }

 private:
  static constexpr int32_t kGroups = 5, kRows = 170, kInputs = 72, kOutputs = 136;

  Tensor random(int64_t rows, int64_t columns) { return memory_.random(dtype_, rows, columns); }

  kernel::GroupedGemm with_copy_of_out(kernel::Gemm product) {
    const Tensor copy = memory_.empty(product.out.dtype(), product.out.rows(), product.out.columns());
    backend_.run(kernel::Copy{.in = product.out, .out = copy});
    product.out = copy;
    return {.product = product, .offsets = memory_.upload({0, 0, 1, 150, 150, kRows})};
  }

  // Runs one row of the third group again, as that group's only row.
  bool has_rows_apart(const kernel::Gemm& product) {
    constexpr int32_t kRow = 141;
    const kernel::GroupedGemm all = with_copy_of_out(product);
    kernel::GroupedGemm alone = with_copy_of_out(product);
    alone.offsets = memory_.upload({kRow, kRow, kRow, kRow + 1, kRow + 1, kRow + 1});
    const auto row_of = [&](const kernel::GroupedGemm& op) {
      run_in_library(queue_, list_problems(queue_, op));
      return memory_.download(op.product.out.slice_rows({kRow, kRow + 1}));
    };
    return row_of(all) == row_of(alone);
  }

  Backend& backend_;
  Queue& queue_;
  DType dtype_;
  TrialMemory memory_;
};

}  // namespace

std::string try_grouped_library(Backend& backend, Queue& queue, DType dtype) {
  if (std::string absence = why_no_grouped_library(); !absence.empty()) return absence;
  try {
    return GroupedTrial(backend, queue, dtype).run();
  } catch (const std::runtime_error& error) {
    return fmt::format("a trial failed: {}", error.what());
  }
}

}  // namespace braid::cuda
