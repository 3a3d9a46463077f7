#include "megatron_core/backend/cuda/column_sums.h"
#include "megatron_core/backend/cuda/nf4_view.h"

namespace braid::cuda {

void run(Queue& queue, const kernel::SumRows& op) {
  const View in(op.in), times(op.times);
  const auto term = [=] __device__(Place place) -> Pack {
    return times ? each(Times(), in.load(place), times.load(place)) : in.load(place);
  };
  if (!op.offsets) return add_rows(queue, op.in.rows(), op.sum, op.grid, term);
  if (op.grid) return sum_runs(queue, 0, 0, op.sum, true, GridAdder{op.grid.rounder()}, term, op.offsets);
  sum_runs(queue, 0, 0, op.sum, true, FloatAdder(), term, op.offsets);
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

void run(Queue& queue, const kernel::RowSquares& op) {
  const View in(op.in), times(op.times ? op.times : op.in), sums(op.sums);
  const float scale = op.scale;
  const int64_t columns = op.in.columns();
  const GridAdder adder{op.grid.rounder()};
  for_warps(queue, op.in.rows(), [=] __device__(int64_t row) {
    float sum = 0;
    walk(kWarp, row, columns, [&](Place place) {
      sum = fold(Plus(), sum, each(Times(), in.load(place), times.load(place)), place.count);
    });
    sum = scale * over_warp(Plus(), sum);
    if (lane() != 0) return;
    const Place place{row, 0, 1};
    if (sums.holds_sums()) return sums.store_sums(place, adder.add(sums.load_sums(place), Pack{{sum}}));
    sums.at<float>(row) = sum;
  });
}

void run(Queue& queue, const kernel::ExpandRows& op) {
  const View out(op.out);
  const Nf4Part part = op.in.part;
  const auto* words = op.in.words.row<uint32_t>(0);
  const int64_t first_row = op.in.first_row, first_column = op.first_column;
  for_places(queue, op.out.rows(), op.out.columns(), [=] __device__(Place place) {
    out.store(place, expanded(part, words, place.in_row(first_row + place.row).shifted(first_column)));
  });
}

void run(Queue& queue, const kernel::MixRows& op) {
  const View table(op.table), sources(op.sources), factors(op.factors), out(op.out);
  const int64_t terms = op.sources.columns();
  for_places(queue, op.out.rows(), op.out.columns(), [=] __device__(Place place) {
    Pack sums{};
    for (int64_t term = 0; term < terms; ++term) {
      const int32_t source = sources.at<int32_t>(place.row, term);
      if (source < 0) continue;
      const float factor = factors ? factors.at<float>(source) : 1;
      sums =
          each([&](float sum, float x) { return sum + factor * x; }, sums, table.load(place.in_row(source)));
    }
    out.store(place, sums);
  });
}

void run(Queue& queue, const kernel::GatherRows& op) {
  const View table(op.table), indices(op.indices), out(op.out);
  const int64_t first = op.first_index, held = op.table.rows();
  for_places(queue, op.out.rows(), op.out.columns(), [=] __device__(Place place) {
    const int64_t source = indices.at<int32_t>(place.row) - first;
    const bool is_held = 0 <= source && source < held;
    if (out.holds_sums())
      return out.store_sums(place, is_held ? table.load_sums(place.in_row(source)) : Sums{});
    out.store(place, is_held ? table.load(place.in_row(source)) : Pack{});
  });
}

template <class Adder>
void gather_blocks(Queue& queue, const kernel::GatherBlocks& op, Adder adder) {
  const View in(op.in), sources(op.sources), out(op.out);
  const int64_t width = op.width(), blocks = op.sources.rows(), terms = op.sources.columns();
  for_places(queue, op.out.rows() * blocks, width, [=] __device__(Place place) {
    const int64_t block = place.row % blocks;
    const Place in_row = place.in_row(place.row / blocks);
    typename Adder::Sum sum{};
    for (int64_t term = 0; term < terms; ++term) {
      if (const int64_t source = sources.at<int32_t>(block, term); source >= 0)
        sum = adder.add(sum, in.load(in_row.shifted(source * width)));
    }
    Adder::store(out, in_row.shifted(block * width), sum);
  });
}

void run(Queue& queue, const kernel::GatherBlocks& op) {
  if (op.grid) return gather_blocks(queue, op, GridAdder{op.grid.rounder()});
  gather_blocks(queue, op, FloatAdder());
}

// A warp takes a tile of one row's columns. At an index's first occurrence, it adds every row with that index
// in order, in registers, and stores once. At a later occurrence it finds an earlier match, and returns.
template <class Adder>
void scatter_rows(Queue& queue, const kernel::ScatterRows& op, Adder adder) {
  const View rows(op.rows), indices(op.indices), table(op.table);
  const int64_t first = op.first_index, held = op.table.rows(), count = op.rows.rows(),
                columns = op.rows.columns();
  if (op.are_distinct) {
    return for_places(queue, count, columns, [=] __device__(Place place) {
      const Place to = place.in_row(indices.at<int32_t>(place.row) - first);
      if (0 <= to.row && to.row < held)
        Adder::store(table, to, adder.add(Adder::load(table, to), rows, place));
    });
  }
  const int64_t tiles = ceil_div(columns, kTileColumns);
  for_warps(queue, count * tiles, [=] __device__(int64_t item) {
    const int64_t own = item / tiles;
    const int32_t index = indices.at<int32_t>(own);
    if (index < first || index - first >= held) return;
    const Place place =
        place_in(index - first, item % tiles * kTileColumns + int64_t{lane()} * kPack, columns);
    typename Adder::Sum sum{};
    for (int64_t start = 0; start < count; start += kWarp) {
      const int64_t other = start + lane();
      unsigned matches = __ballot_sync(kAllLanes, other < count && indices.at<int32_t>(other) == index);
      for (; matches != 0; matches &= matches - 1) {
        const int64_t row = start + __ffs(static_cast<int>(matches)) - 1;
        if (row < own) return;
        if (place.count > 0)
          sum = adder.add(row == own ? Adder::load(table, place) : sum, rows, place.in_row(row));
      }
    }
    if (place.count > 0) Adder::store(table, place, sum);
  });
}

void run(Queue& queue, const kernel::ScatterRows& op) {
  if (op.table.dtype() == DType::Float64) return scatter_rows(queue, op, GridAdder{op.grid.rounder()});
  scatter_rows(queue, op, FloatAdder());
}

}  // namespace braid::cuda
