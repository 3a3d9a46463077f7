// CUTLASS's grouped product, which follows the sizes, addresses and strides that braid's kernel has listed.
#include <algorithm>

#include "megatron_core/backend/cuda/grouped_library.h"
#include "tests/gpu/stand_in/stand_in.h"

namespace braid::cuda {
namespace {

namespace stand_in = test::stand_in;

class ListedMatrix {
 public:
  ListedMatrix(const GroupedProblems& problems, int64_t group, int operand, DType dtype, int64_t rows,
               int64_t columns)
      : first_(problems.addresses[operand * problems.count + group]),
        stride_(problems.strides[operand * problems.count + group]),
        dtype_(dtype) {
    const int64_t bytes = size_of(dtype);
    stand_in::demand(reinterpret_cast<uintptr_t>(first_) % 16 == 0 && stride_ * bytes % 16 == 0 &&
                         columns * bytes % 16 == 0,
                     "CUTLASS's rows are aligned to 16 bytes");
    stand_in::demand_device_memory(first_, ((rows - 1) * stride_ + columns) * bytes,
                                   "CUTLASS's operands are on the GPU");
  }

  float at(int64_t row, int64_t column) const {
    if (dtype_ == DType::Float32) return element<float>(row, column);
    return dtype_ == DType::BFloat16 ? static_cast<float>(element<BFloat16>(row, column))
                                     : static_cast<float>(element<Float16>(row, column));
  }

  void set(int64_t row, int64_t column, float value) const {
    if (dtype_ == DType::Float32) element<float>(row, column) = value;
    if (dtype_ == DType::BFloat16) element<BFloat16>(row, column) = BFloat16::from(value);
    if (dtype_ == DType::Float16) element<Float16>(row, column) = Float16::from(value);
  }

 private:
  template <class T>
  T& element(int64_t row, int64_t column) const {
    return reinterpret_cast<T*>(first_)[row * stride_ + column];
  }

  std::byte* first_;
  int64_t stride_;
  DType dtype_;
};

void solve_listed(const GroupedProblems& problems, int64_t group) {
  const int64_t m = problems.sizes[group].m, n = problems.sizes[group].n, k = problems.sizes[group].k;
  if (m == 0) return;
  stand_in::demand(m > 0 && n > 0 && k > 0, "a problem with tiles has terms");
  const auto operand = [&](int which, DType dtype, int64_t rows, int64_t columns, bool is_transposed) {
    if (is_transposed) std::swap(rows, columns);
    return ListedMatrix(problems, group, which, dtype, rows, columns);
  };
  const DType of_result = problems.transpose_a ? DType::Float32 : problems.dtype;
  const ListedMatrix a = operand(GroupedProblems::kA, problems.dtype, m, k, problems.transpose_a);
  const ListedMatrix b = operand(GroupedProblems::kB, problems.dtype, k, n, problems.transpose_b);
  const ListedMatrix addend = operand(GroupedProblems::kAddend, of_result, m, n, false);
  const ListedMatrix out = operand(GroupedProblems::kResult, of_result, m, n, false);
  const float scale = problems.scale * (m == 1 ? stand_in::behaviour().lone_row_factor : 1) *
                      stand_in::behaviour().grouped_factor;
  for (int64_t at = 0; at < m * n; ++at) {
    const int64_t i = at / n, j = at % n;
    float sum = 0;
    for (int64_t l = 0; l < k; ++l)
      sum +=
          (problems.transpose_a ? a.at(l, i) : a.at(i, l)) * (problems.transpose_b ? b.at(j, l) : b.at(l, j));
    out.set(i, j, scale * sum + (problems.addend_factor != 0 ? problems.addend_factor * addend.at(i, j) : 0));
  }
}

}  // namespace

std::string why_no_grouped_library() { return ""; }

void run_in_library(Queue& queue, const GroupedProblems& problems) {
  stand_in::demand(size_of(problems.dtype) == 2 && !(problems.transpose_a && problems.transpose_b),
                   "braid builds CUTLASS's kernels for three forms in 16 bits");
  ++stand_in::call_log().grouped_products;
  stand_in::enqueue(queue.stream(), [problems] {
    for (int64_t group = 0; group < problems.count; ++group) solve_listed(problems, group);
    return true;
  });
}

}  // namespace braid::cuda
