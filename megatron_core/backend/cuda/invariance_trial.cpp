#include "megatron_core/backend/cuda/invariance_trial.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "megatron_core/backend/cuda/trial_memory.h"

namespace braid::cuda {
namespace {

// `count` neighbouring blocks of a product's columns.
struct Part {
  Range rows, columns;
  int64_t count = 1;
};

class InvarianceTrial {
 public:
  InvarianceTrial(CudaBackend& backend, const ProductTrial& trial, DType out, bool transpose_a,
                  bool transpose_b)
      : backend_(backend), memory_(backend) {
    const auto random = [&](int64_t rows, int64_t columns, bool is_transposed) {
      return memory_.random(trial.dtype, is_transposed ? columns : rows, is_transposed ? rows : columns);
    };
    whole_ = {.a = random(trial.m, trial.k, transpose_a),
              .b = random(trial.k, trial.n, transpose_b),
              .out = memory_.empty(out, trial.m, trial.n),
              .transpose_a = transpose_a,
              .transpose_b = transpose_b,
              .precision = trial.precision};
    backend_.run(whole_);
  }

  // Describes the first part that has other bits alone, as a batch, than it has in the whole.
  std::string first_variation(const std::vector<Part>& parts) {
    for (const Part& part : parts) {
      if (repeats(part)) continue;
      return fmt::format(
          "a {} x {} part of a {} x {} product in {} has other bits alone than within the whole",
          part.rows.size(), part.columns.size(), whole_.out.rows(), whole_.out.columns(),
          name_of(whole_.a.dtype()));
    }
    return {};
  }

  // Compares three equal leaves as one batch with the same leaves one at a time.
  std::string variation_of_leaves() {
    constexpr int64_t kLeaves = 3, kMostRows = 256;
    constexpr kernel::Grid kGrid{0x1p-32};
    const int64_t length = (whole_.transpose_a ? whole_.a.rows() : whole_.a.columns()) / kLeaves / 8 * 8;
    const auto sums_of = [&](int64_t together) {
      kernel::Gemm product = part_of(whole_, Dimension::M, block_at(0, kMostRows, whole_.out.rows()));
      product.out = memory_.empty(DType::Float64, product.out.rows(), product.out.columns());
      std::vector<int64_t> ends(together);
      for (int64_t leaf = 0; leaf < together; ++leaf) ends[leaf] = (leaf + 1) * length;
      for (int64_t first = 0; first < kLeaves * length; first += ends.back()) {
        product.accumulate = first > 0;
        backend_.run(
            kernel::LeafGemm{part_of(product, Dimension::K, {first, first + ends.back()}), ends, kGrid});
      }
      std::vector<double> sums(product.out.size());
      backend_.read(product.out, sums.data());
      return sums;
    };
    if (sums_of(kLeaves) == sums_of(1)) return {};
    return fmt::format("leaves of {} terms in {} have other bits as a batch than one at a time", length,
                       name_of(whole_.a.dtype()));
  }

 private:
  bool repeats(const Part& asked) {
    const auto [rows, columns, count] = asked;
    const Range all_columns{columns.begin, columns.begin + count * columns.size()};
    const Tensor out = memory_.empty(whole_.out.dtype(), rows.size(), all_columns.size());
    kernel::Gemm part = part_of(part_of(whole_, Dimension::M, rows), Dimension::N, columns);
    part.out = out.slice_columns({0, columns.size()});
    backend_.matmul().run(
        part, {count, 0, columns.size() * (part.transpose_b ? part.b.stride() : 1), columns.size()});
    return memory_.download(out) == memory_.download(whole_.out.slice_rows(rows).slice_columns(all_columns));
  }

  CudaBackend& backend_;
  TrialMemory memory_;
  kernel::Gemm whole_;
};

ProductTrial large_enough(const ProductTrial& asked) {
  constexpr int64_t kSmallest = 24;
  return {asked.dtype, std::max(asked.m, kSmallest), std::max(asked.n, kSmallest),
          std::max(asked.k, kSmallest), asked.precision};
}

}  // namespace

std::string find_variation(CudaBackend& backend, const ProductTrial& asked) {
  const ProductTrial trial = large_enough(asked);
  const int64_t m = trial.m, n = trial.n;
  for (const auto& [transpose_a, transpose_b] : {std::pair{false, true}, {false, false}, {true, false}}) {
    InvarianceTrial product(backend, trial, DType::Float32, transpose_a, transpose_b);
    std::string variation = product.first_variation({{{m - 1, m}, {0, n}},
                                                     {{3, 20}, {5, 12}},
                                                     {{m / 2, m}, {0, n / 2}},
                                                     {{0, m}, {n - 8, n}},
                                                     {{1, m / 3}, {0, n / 3}, 3}});
    if (variation.empty()) variation = product.variation_of_leaves();
    if (!variation.empty()) return variation;
  }
  return {};
}

// A layer's result has the operands' type, and the logits are fp32.
std::string find_variation_of_rows(CudaBackend& backend, const ProductTrial& asked) {
  const ProductTrial trial = large_enough(asked);
  const Range all{0, trial.n};
  std::string variation;
  backend.keep_rows_apart(true);
  for (const DType out : std::set{trial.dtype, DType::Float32}) {
    if (!variation.empty()) break;
    variation =
        InvarianceTrial(backend, trial, out, false, true)
            .first_variation(
                {{{trial.m - 1, trial.m}, all}, {{1, 3}, all}, {{3, 20}, all}, {{5, trial.m / 2}, all}});
  }
  backend.keep_rows_apart(false);
  return variation;
}

}  // namespace braid::cuda
