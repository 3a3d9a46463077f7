// The kernels around a grouped product: those that convert its matrices, and the one that lists its problems.
#include <algorithm>

#include "megatron_core/backend/cuda/grouped_kernels.h"
#include "megatron_core/backend/cuda/nf4_view.h"

namespace braid::cuda {

// Calls body(group, place) for the places of each group's matrix. With `offsets`, a group without rows is
// left out. A matrix has a bounded number of blocks, so that such a group costs next to nothing.
template <class Body>
void for_matrices(Queue& queue, const Tensor& offsets, int64_t groups, int64_t rows, int64_t columns,
                  Body body) {
  constexpr int64_t kMostBlocks = 256;
  const int64_t in_row = ceil_div(columns, kPack),
                blocks = std::min(kMostBlocks, ceil_div(rows * in_row, kBlock));
  const View starts(offsets);
  for_blocks(queue, groups * blocks, [=] __device__(int64_t block) {
    const int64_t group = block / blocks;
    if (starts && starts.at<int32_t>(group) == starts.at<int32_t>(group + 1)) return;
    for (int64_t at = block % blocks * kBlock + threadIdx.x; at < rows * in_row; at += blocks * kBlock)
      body(group, place_in(at / in_row, at % in_row * kPack, columns));
  });
}

void expand_bands(Queue& queue, const std::vector<kernel::EncodedBand>& bands, const Tensor& offsets,
                  const Tensor& stack) {
  const View out(stack);
  int64_t done = 0;
  for (const kernel::EncodedBand& band : bands) {
    const Nf4Part part = band.in.part;
    const View words(band.in.words);
    const int64_t first_row = band.in.first_row;
    for_matrices(queue, offsets, stack.rows(), band.rows, part.columns,
                 [=] __device__(int64_t group, Place place) {
                   out.store(place.in_row(group).shifted((done + place.row) * part.columns),
                             expanded(part, &words.at<uint32_t>(group), place.in_row(first_row + place.row)));
                 });
    done += band.rows;
  }
}

void run(Queue& queue, const kernel::ExpandStack& op) { expand_bands(queue, op.in, {}, op.out); }

void convert_stack(Queue& queue, const kernel::GroupedGemm& op, const Tensor& out) {
  if (!op.product.b) return expand_bands(queue, op.encoded_b, op.offsets, out);
  const View from(op.product.b), to(out);
  for_matrices(queue, op.offsets, out.rows(), 1, out.columns(), [=] __device__(int64_t group, Place place) {
    to.store(place.in_row(group), from.load(place.in_row(group)));
  });
}

// Where one operand of each problem lies.
struct ProblemOperand {
  std::byte* first;
  int64_t for_row, for_group;  // bytes
  int64_t stride;

  static ProblemOperand of_rows(const Tensor& tensor) {
    return {tensor.address(), tensor.stride() * size_of(tensor.dtype()), 0, tensor.stride()};
  }
  static ProblemOperand of_stack(const Tensor& tensor, int64_t columns) {
    return {tensor.address(), 0, tensor.stride() * size_of(tensor.dtype()), columns};
  }
};

GroupedProblems list_problems(Queue& queue, const kernel::GroupedGemm& op) {
  const kernel::Gemm& product = op.product;
  const bool sums_rows = product.transpose_a;
  const int64_t count = op.groups();
  constexpr int64_t kWordsOfSize = 2, kOperands = GroupedProblems::kOperands;
  const Tensor room =
      queue.scratch(Queue::Scratch::Partial, DType::Float64, 2 * kOperands + kWordsOfSize, count);
  const GroupedProblems problems{
      .count = count,
      .sizes = reinterpret_cast<GroupedProblems::Size*>(room.address(2 * kOperands)),
      .addresses = reinterpret_cast<std::byte**>(room.address()),
      .strides = room.row<int64_t>(kOperands),
      .dtype = product.a.dtype(),
      .transpose_a = sums_rows,
      .transpose_b = product.transpose_b,
      .scale = product.scale,
      .addend_factor = product.accumulate || product.bias ? 1.F : 0.F};
  const auto a = ProblemOperand::of_rows(product.a);
  const auto b =
      sums_rows ? ProblemOperand::of_rows(product.b) : ProblemOperand::of_stack(product.b, op.columns_of_b());
  const auto out = sums_rows ? ProblemOperand::of_stack(product.out, product.b.columns())
                             : ProblemOperand::of_rows(product.out);
  const auto addend = product.bias ? ProblemOperand::of_stack(product.bias, 0) : out;
  const auto of_a = static_cast<int32_t>(product.a.columns());
  const auto n = static_cast<int32_t>(sums_rows ? product.b.columns() : product.out.columns());
  const View offsets(op.offsets);
  for_places(queue, count, 1, [=] __device__(Place place) {
    const int64_t group = place.row;
    const int32_t first = offsets.at<int32_t>(group), rows = offsets.at<int32_t>(group + 1) - first;
    problems.sizes[group] = rows == 0   ? GroupedProblems::Size{0, n, of_a}
                            : sums_rows ? GroupedProblems::Size{of_a, n, rows}
                                        : GroupedProblems::Size{rows, n, of_a};
    const auto note = [&](int64_t operand, const ProblemOperand& where) {
      problems.addresses[operand * count + group] =
          where.first + first * where.for_row + group * where.for_group;
      problems.strides[operand * count + group] = where.stride;
    };
    note(GroupedProblems::kA, a);
    note(GroupedProblems::kB, b);
    note(GroupedProblems::kAddend, addend);
    note(GroupedProblems::kResult, out);
  });
  return problems;
}

}  // namespace braid::cuda
