#include <algorithm>

#include "megatron_core/backend/cuda/device_code.h"

namespace braid::cuda {

// sum += the rows that `term` gives. Runs of rows are summed in parallel, and the runs' sums
// are added in order.
template <class Term>
void add_rows(Queue& queue, int64_t rows, const Tensor& sum, Term term) {
  const int64_t run_length = std::max<int64_t>(16, ceil_div(rows, 256));
  const int64_t runs = ceil_div(rows, run_length);
  const View partial(queue.scratch(Queue::Scratch::Partial, DType::Float32, runs, sum.size()));
  const View total(as_row(sum));
  for_places(queue, runs, sum.size(), [=] __device__(Place place) {
    Pack sums{};
    for (int64_t row = place.row * run_length; row < rows && row < (place.row + 1) * run_length; ++row)
      sums = each(Plus(), sums, term(place.in_row(row)));
    partial.store(place, sums);
  });
  for_places(queue, 1, sum.size(), [=] __device__(Place place) {
    Pack sums = total.load(place);
    for (int64_t run = 0; run < runs; ++run) sums = each(Plus(), sums, partial.load(place.in_row(run)));
    total.store(place, sums);
  });
}

void run(Queue& queue, const kernel::SumRows& op) {
  const View in(op.in), times(op.times);
  add_rows(queue, op.in.rows(), op.sum, [=] __device__(Place place) -> Pack {
    return times ? each(Times(), in.load(place), times.load(place)) : in.load(place);
  });
}

void sum_in_order(Queue& queue, const Tensor& terms, const Tensor& out) {
  const View in(terms), sum(as_row(out));
  const int64_t rows = terms.rows();
  for_places(queue, 1, out.size(), [=] __device__(Place place) {
    Pack sums = in.load(place);
    for (int64_t row = 1; row < rows; ++row) sums = each(Plus(), sums, in.load(place.in_row(row)));
    sum.store(place, sums);
  });
}

// The sum of what `term` gives over a row. Every lane of the warp gets the result.
template <class Term>
BRAID_DEVICE float warp_sum(int64_t row, int64_t columns, Term term) {
  float sum = 0;
  walk(kWarp, row, columns, [&](Place place) { sum = fold(Plus(), sum, term(place), place.count); });
  return over_warp(Plus(), sum);
}

void run(Queue& queue, const kernel::RowSquares& op) {
  const View in(op.in), sums(op.sums);
  const int64_t columns = op.in.columns();
  for_warps(queue, op.in.rows(), [=] __device__(int64_t row) {
    const float sum = warp_sum(
        row, columns, [&](Place place) { return each([](float x) { return x * x; }, in.load(place)); });
    if (lane() == 0) sums.at<float>(row) = sum;
  });
}

void run(Queue& queue, const kernel::GatherRows& op) {
  const View table(op.table), indices(op.indices), out(op.out);
  const int64_t first = op.first_index, held = op.table.rows();
  for_places(queue, op.out.rows(), op.out.columns(), [=] __device__(Place place) {
    const int64_t source = indices.at<int32_t>(place.row) - first;
    out.store(place, 0 <= source && source < held ? table.load(place.in_row(source)) : Pack{});
  });
}

// The warp of an index's first occurrence adds every row with that index, in order. The warps of later
// occurrences find an earlier match, and return.
void run(Queue& queue, const kernel::ScatterRows& op) {
  const View rows(op.rows), indices(op.indices), table(op.table);
  const int64_t first = op.first_index, held = op.table.rows(), count = op.rows.rows(),
                columns = op.rows.columns();
  for_warps(queue, count, [=] __device__(int64_t own) {
    const int32_t index = indices.at<int32_t>(own);
    if (index < first || index - first >= held) return;
    for (int64_t start = 0; start < count; start += kWarp) {
      const int64_t other = start + lane();
      unsigned matches = __ballot_sync(kAllLanes, other < count && indices.at<int32_t>(other) == index);
      for (; matches != 0; matches &= matches - 1) {
        const int64_t row = start + __ffs(static_cast<int>(matches)) - 1;
        if (row < own) return;
        walk(kWarp, index - first, columns, [&](Place place) {
          table.store(place, each(Plus(), table.load(place), rows.load(place.in_row(row))));
        });
      }
    }
  });
}

// One warp normalizes each run of columns, and reads the run three times, the last two from the cache.
void run(Queue& queue, const kernel::Norm& op) {
  const View given(op.in), addend(op.addend), in(op.addend ? op.sum : op.in), out(op.out),
      statistics(op.statistics);
  const View weight(as_row(op.weight)), bias(as_row(op.bias));
  const int64_t width = op.weight.size(), runs = op.in.columns() / width;
  const bool centered = op.kind == NormKind::Layer;
  const float epsilon = op.epsilon;
  for_warps(queue, op.in.rows() * runs, [=] __device__(int64_t item) {
    const int64_t row = item / runs, run = item % runs, first = run * width;
    if (addend) {
      walk(kWarp, row, width, [&](Place place) {
        in.store(place.shifted(first),
                 each(Plus(), given.load(place.shifted(first)), addend.load(place.shifted(first))));
      });
    }
    const auto values = [&](Place place) { return in.load(place.shifted(first)); };
    const auto count = static_cast<float>(width);
    const float mean = centered ? warp_sum(row, width, values) / count : 0;
    const float squares = warp_sum(row, width, [&](Place place) {
      return each([&](float x) { return (x - mean) * (x - mean); }, values(place));
    });
    const float inverse_deviation = 1 / sqrtf(squares / count + epsilon);
    walk(kWarp, row, width, [&](Place place) {
      out.store(place.shifted(first),
                each([&](float x, float w, float b) { return (x - mean) * inverse_deviation * w + b; },
                     values(place), weight.load(place), bias ? bias.load(place) : Pack{}));
    });
    if (lane() != 0) return;
    statistics.at<float>(row, 2 * run) = mean;
    statistics.at<float>(row, 2 * run + 1) = inverse_deviation;
  });
}

// A norm's runs, as the rows of a narrower matrix.
struct NormRuns {
  View in, statistics;
  int64_t width, runs;

  BRAID_DEVICE Place in_tensor(Place place) const {
    return {place.row / runs, place.row % runs * width + place.column, place.count};
  }
  BRAID_DEVICE float statistic(int64_t item, int which) const {
    return statistics.at<float>(item / runs, item % runs * 2 + which);
  }
  BRAID_DEVICE Pack normalized(Place place) const {
    const float mean = statistic(place.row, 0), inverse_deviation = statistic(place.row, 1);
    return each([&](float x) { return (x - mean) * inverse_deviation; }, in.load(in_tensor(place)));
  }
};

void run(Queue& queue, const kernel::NormBackward& op) {
  const View weight(as_row(op.weight)), out_gradient(op.out_gradient), addend(op.addend),
      in_gradient(op.in_gradient);
  const NormRuns norm{View(op.in), View(op.statistics), op.weight.size(), op.in.columns() / op.weight.size()};
  const int64_t items = op.in.rows() * norm.runs;
  const bool centered = op.kind == NormKind::Layer;
  if (op.weight_gradient) {
    add_rows(queue, items, op.weight_gradient, [=] __device__(Place place) -> Pack {
      return each(Times(), out_gradient.load(norm.in_tensor(place)), norm.normalized(place));
    });
  }
  if (op.bias_gradient)
    add_rows(queue, items, op.bias_gradient,
             [=] __device__(Place place) -> Pack { return out_gradient.load(norm.in_tensor(place)); });
  for_warps(queue, op.in_gradient ? items : 0, [=] __device__(int64_t item) {
    const auto weighted = [&](Place place) {
      return each(Times(), out_gradient.load(norm.in_tensor(place)), weight.load(place));
    };
    const auto count = static_cast<float>(norm.width);
    const float along_mean = centered ? warp_sum(item, norm.width, weighted) / count : 0;
    const float along_input =
        warp_sum(item, norm.width,
                 [&](Place place) { return each(Times(), weighted(place), norm.normalized(place)); }) /
        count;
    const float inverse_deviation = norm.statistic(item, 1);
    walk(kWarp, item, norm.width, [&](Place place) {
      in_gradient.store(
          norm.in_tensor(place),
          each([&](float g, float x,
                   float other) { return (g - along_mean - x * along_input) * inverse_deviation + other; },
               weighted(place), norm.normalized(place),
               addend ? addend.load(norm.in_tensor(place)) : Pack{}));
    });
  });
}

}  // namespace braid::cuda
