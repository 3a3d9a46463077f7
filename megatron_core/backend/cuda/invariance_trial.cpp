#include "megatron_core/backend/cuda/invariance_trial.h"

#include <fmt/core.h>

#include <algorithm>

namespace braid::cuda {
namespace {

class InvarianceTrial {
 public:
  InvarianceTrial(CudaBackend& backend, const ProductTrial& trial, bool transpose_a, bool transpose_b)
      : backend_(backend), pool_(backend) {
    whole_ = {
        .a = transpose_a ? random(trial.dtype, trial.k, trial.m) : random(trial.dtype, trial.m, trial.k),
        .b = transpose_b ? random(trial.dtype, trial.n, trial.k) : random(trial.dtype, trial.k, trial.n),
        .out = empty(DType::Float32, trial.m, trial.n),
        .transpose_a = transpose_a,
        .transpose_b = transpose_b,
        .precision = trial.precision};
    backend_.run(whole_);
  }

  // Whether `count` neighbouring blocks of columns, as a batch, have the bits that they have in the whole.
  bool repeats(Range rows, Range columns, int64_t count) {
    const Range all_columns{columns.begin, columns.begin + count * columns.size()};
    const Tensor out = empty(DType::Float32, rows.size(), all_columns.size());
    kernel::Gemm part = part_of(part_of(whole_, Dimension::M, rows), Dimension::N, columns);
    part.out = out.slice_columns({0, columns.size()});
    backend_.matmul().run(
        part, {count, 0, columns.size() * (part.transpose_b ? part.b.stride() : 1), columns.size()});
    return bytes_of(out) == bytes_of(whole_.out.slice_rows(rows).slice_columns(all_columns));
  }

 private:
  Tensor empty(DType dtype, int64_t rows, int64_t columns) {
    return {pool_.allocate(rows * columns * size_of(dtype)), dtype, rows, columns};
  }

  Tensor random(DType dtype, int64_t rows, int64_t columns) {
    std::vector<float> values(rows * columns);
    fill_normal(key_ = key_.derive(0), {}, 1, values);
    const Tensor wide = empty(DType::Float32, rows, columns);
    backend_.write(values.data(), wide);
    Tensor tensor = empty(dtype, rows, columns);
    backend_.run(kernel::Copy{.in = wide, .out = tensor});
    return tensor;
  }

  std::string bytes_of(const Tensor& tensor) {
    const Tensor packed = empty(tensor.dtype(), tensor.rows(), tensor.columns());
    backend_.run(kernel::Copy{.in = tensor, .out = packed});
    std::string bytes(packed.bytes(), '\0');
    backend_.read(packed, bytes.data());
    return bytes;
  }

  CudaBackend& backend_;
  Pool pool_;
  RandomKey key_;
  kernel::Gemm whole_;
};

}  // namespace

std::string find_variation(CudaBackend& backend, const ProductTrial& asked) {
  constexpr int64_t kSmallest = 24;
  const ProductTrial trial{asked.dtype, std::max(asked.m, kSmallest), std::max(asked.n, kSmallest),
                           std::max(asked.k, kSmallest), asked.precision};
  const int64_t m = trial.m, n = trial.n;
  struct Part {
    Range rows, columns;
    int64_t count = 1;
  };
  for (const auto& [transpose_a, transpose_b] : {std::pair{false, true}, {false, false}, {true, false}}) {
    InvarianceTrial product(backend, trial, transpose_a, transpose_b);
    for (const Part& part : {Part{{m - 1, m}, {0, n}}, Part{{3, 20}, {5, 12}}, Part{{m / 2, m}, {0, n / 2}},
                             Part{{0, m}, {n - 8, n}}, Part{{1, m / 3}, {0, n / 3}, 3}}) {
      if (product.repeats(part.rows, part.columns, part.count)) continue;
      return fmt::format(
          "a {} x {} part of a {} x {} product in {} has other bits alone than within the whole",
          part.rows.size(), part.columns.size(), m, n, name_of(trial.dtype));
    }
  }
  return {};
}

}  // namespace braid::cuda
