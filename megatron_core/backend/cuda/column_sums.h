// Sums over the rows of a matrix, in a fixed order.
#pragma once

#include <algorithm>

#include "megatron_core/backend/cuda/adders.h"

namespace braid::cuda {

template <class Adder>
struct RowsOf {
  View matrix;

  BRAID_DEVICE typename Adder::Sum operator()(Place place) const { return Adder::load(matrix, place); }
};

constexpr int64_t kTileColumns = int64_t{kWarp} * kPack;  // what a warp covers with one pack for each lane

// Row r of `sums` becomes, or with `accumulates` gains, the sum of the r-th run of the rows that `term`
// gives. A block takes a tile of one run's columns. Its warps take the rows in turn, and their sums are then
// added in order. With `offsets`, the runs are the groups of kernel::GroupedGemm.
template <class Adder, class Term>
void sum_runs(Queue& queue, int64_t rows, int64_t run_length, const Tensor& sums, bool accumulates,
              Adder adder, Term term, const Tensor& offsets = {}) {
  using Sum = typename Adder::Sum;
  constexpr int kWarps = kBlock / kWarp;
  const View out(sums), starts(offsets);
  const int64_t columns = sums.columns(), tiles = ceil_div(columns, kTileColumns);
  for_blocks(queue, sums.rows() * tiles, [=] __device__(int64_t block) {
    __shared__ Sum of_warps[kWarps][kWarp];
    const int warp = static_cast<int>(threadIdx.x) / kWarp;
    const Place place =
        place_in(block / tiles, block % tiles * kTileColumns + int64_t{lane()} * kPack, columns);
    const auto start_of = [&](int64_t run) -> int64_t {
      return starts ? starts.at<int32_t>(run) : run * run_length < rows ? run * run_length : rows;
    };
    const int64_t end = start_of(place.row + 1);
    Sum sum{};
    if (place.count > 0) {
#pragma unroll 4
      for (int64_t row = start_of(place.row) + warp; row < end; row += kWarps)
        sum = adder.add(sum, term(place.in_row(row)));
    }
    of_warps[warp][lane()] = sum;
    __syncthreads();
    if (warp > 0 || place.count <= 0) return;
    for (int other = 1; other < kWarps; ++other) sum = adder.add(sum, of_warps[other][lane()]);
    Adder::store(out, place, accumulates ? adder.add(Adder::load(out, place), sum) : sum);
  });
}

// sum += the rows that `term` gives. Many rows take two stages, so that the first has enough blocks to fill
// the GPU.
template <class Adder, class Term>
void add_rows_with(Queue& queue, int64_t rows, const Tensor& sum, Adder adder, Term term) {
  constexpr int64_t kShortestRun = 64, kMostRuns = 128;
  if (rows <= kShortestRun) return sum_runs(queue, rows, rows, as_row(sum), true, adder, term);
  const int64_t run_length = std::max(kShortestRun, ceil_div(rows, kMostRuns));
  const Tensor partial =
      queue.scratch(Queue::Scratch::Partial, Adder::kType, ceil_div(rows, run_length), sum.size());
  sum_runs(queue, rows, run_length, partial, false, adder, term);
  sum_runs(queue, partial.rows(), partial.rows(), as_row(sum), true, adder, RowsOf<Adder>{View(partial)});
}

template <class Term>
void add_rows(Queue& queue, int64_t rows, const Tensor& sum, kernel::Grid grid, Term term) {
  if (grid) return add_rows_with(queue, rows, sum, GridAdder{grid.rounder()}, term);
  add_rows_with(queue, rows, sum, FloatAdder(), term);
}

}  // namespace braid::cuda
