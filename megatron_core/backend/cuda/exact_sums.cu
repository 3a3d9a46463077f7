#include "megatron_core/backend/cuda/column_sums.h"
#include "megatron_core/backend/cuda/exact_sums.h"

namespace braid::cuda {

// Every thread that finds such a value writes the same flag, so the threads need no atomic.
BRAID_DEVICE void flag_if_out_of_range(const Pack& values, float limit, const View& flag) {
  const auto finite_magnitude = [](float x) { return fabsf(x) < INFINITY ? fabsf(x) : 0; };
  if (fold(Most(), 0, each(finite_magnitude, values), kPack) >= limit) flag.at<float>(0) = 1;
}

void copy_sums(Queue& queue, const kernel::Copy& op) {
  const View in(op.in), out(op.out);
  const float scale = op.scale;
  for_places(queue, op.out.rows(), op.out.columns(), [=] __device__(Place place) {
    if (in.holds_sums() && out.holds_sums())
      return out.store_sums(place, each_sum([&](double sum) { return scale * sum; }, in.load_sums(place)));
    const Pack values = each([&](float x) { return scale * x; }, in.load_rounded(place));
    if (!out.holds_sums()) return out.store(place, values);
    out.store_sums(place, each_sum([](float x) { return x; }, values));
  });
}

void add_sums(Queue& queue, const kernel::Add& op) {
  const View a(op.a), b(op.b), out(op.out);
  for_places(queue, op.out.rows(), op.out.columns(), [=] __device__(Place place) {
    out.store_sums(place, GridAdder::add(a.load_sums(place), b.load_sums(place)));
  });
}

void run(Queue& queue, const kernel::RoundSums& op) {
  const View sums(op.sums), addend(op.addend), out(op.out), flag(op.out_of_range);
  const auto limit = static_cast<float>(op.grid.limit());
  for_places(queue, op.out.rows(), op.out.columns(), [=] __device__(Place place) {
    const Pack values = sums.load_rounded(place);
    flag_if_out_of_range(values, limit, flag);
    out.store(place, addend ? each(Plus(), values, addend.load(place)) : values);
  });
}

// Each thread deals the squares of its own packs over the levels. The square of a float is exact in fp64, so
// it does not matter which operations the compiler fuses.
void run(Queue& queue, const kernel::ExactSquares& op) {
  constexpr int kLevels = kernel::ExactSquares::kLevels;
  constexpr int64_t kMostThreads = 1 << 16;
  const int64_t size = op.in.size(), threads = std::min(kMostThreads, ceil_div(size, 16 * kPack));
  const View in(as_row(op.in)), flag(op.out_of_range);
  const View of_threads(queue.scratch(Queue::Scratch::Sums, DType::Float64, threads, kLevels));
  const auto limit = static_cast<float>(op.limit);
  Sums rounders{};
  for (int level = 0; level < kLevels; ++level)
    rounders.at[level] = kernel::ExactSquares::kGrids[level].rounder();
  for_places(queue, threads, kLevels, [=] __device__(Place own) {
    Sums levels{};
    for (int64_t column = own.row * kPack; column < size; column += threads * kPack) {
      const Pack values = in.load_rounded(place_in(0, column, size));
      flag_if_out_of_range(values, limit, flag);
#pragma unroll
      for (const double value : values.at) {
        double rest = value * value;
#pragma unroll
        for (int level = 0; level < kLevels; ++level) {
          const double part = (rest + rounders.at[level]) - rounders.at[level];
          levels.at[level] += part;
          rest -= part;
        }
      }
    }
    of_threads.store_sums(own, levels);
  });
  add_rows_with(queue, threads, op.levels, GridAdder(), RowsOf<GridAdder>{of_threads});
}

void pad(Queue& queue, const Matrices& matrices, const Tensor& padded) {
  const View in(matrices.first), out(padded);
  const int64_t rows = matrices.first.rows(), columns = matrices.first.columns(), step = matrices.step;
  const int64_t padded_rows = padded.rows() / matrices.count;
  for_places(queue, padded.rows(), padded.columns(), [=] __device__(Place place) {
    const Place from = place_in(place.row % padded_rows, place.column, columns);
    out.store(place, from.row < rows ? in.load(from.shifted(place.row / padded_rows * step)) : Pack{});
  });
}

void finish_products(Queue& queue, const kernel::Gemm& op, const Batch& batch, const Tensor& padded) {
  const View products(padded), bias(as_row(op.bias)), out(op.out);
  const int64_t rows = op.out.rows(), padded_rows = padded.rows() / batch.count, step = batch.out;
  const bool accumulates = op.accumulate;
  for_places(queue, batch.count * rows, op.out.columns(), [=] __device__(Place place) {
    const int64_t matrix = place.row / rows, row = place.row % rows;
    const Place to = place.in_row(row).shifted(matrix * step);
    Pack values = products.load(place.in_row(matrix * padded_rows + row));
    if (bias) values = each(Plus(), values, bias.load(place));
    out.store(to, accumulates ? each(Plus(), values, out.load(to)) : values);
  });
}

void add_leaves(Queue& queue, const kernel::Gemm& op, int64_t count, const Tensor& padded,
                kernel::Grid grid) {
  const View leaves(padded), out(op.out);
  const int64_t padded_rows = padded.rows() / count;
  const bool accumulates = op.accumulate;
  const GridAdder adder{grid.rounder()};
  for_places(queue, op.out.rows(), op.out.columns(), [=] __device__(Place place) {
    Sums sums = accumulates ? out.load_sums(place) : Sums{};
    for (int64_t leaf = 0; leaf < count; ++leaf)
      sums = adder.add(sums, leaves.load(place.in_row(leaf * padded_rows + place.row)));
    out.store_sums(place, sums);
  });
}

void multiply_single_leaves(Queue& queue, const kernel::Gemm& op, kernel::Grid grid) {
  const View a(op.a), b(op.b), out(op.out);
  const bool transpose_a = op.transpose_a, transpose_b = op.transpose_b, accumulates = op.accumulate;
  const int64_t depth = transpose_a ? op.a.rows() : op.a.columns();
  const float scale = op.scale;
  const GridAdder adder{grid.rounder()};
  const auto body = [=] __device__(Place place) {
    Sums sums = accumulates ? out.load_sums(place) : Sums{};
    for (int64_t k = 0; k < depth; ++k) {
      const float factor = a.load(transpose_a ? Place{k, place.row, 1} : Place{place.row, k, 1}).at[0];
      const Pack others = b.load(transpose_b ? Place{place.column, k, 1} : place.in_row(k));
      sums = adder.add(sums, each([&](float other) { return scale * (factor * other); }, others));
    }
    out.store_sums(place, sums);
  };
  for_places(queue, op.out.rows(), op.out.columns(), body, transpose_b ? 1 : kPack);
}

}  // namespace braid::cuda
