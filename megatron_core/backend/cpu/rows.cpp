#include <algorithm>

#include "megatron_core/backend/cpu/column_sums.h"
#include "megatron_core/backend/cpu/grouped_gemm.h"
#include "megatron_core/backend/cpu/kernels.h"
#include "megatron_core/support/error.h"

namespace braid::cpu {
namespace {

void scatter_row(const kernel::ScatterRows& op, const Worker& worker, int64_t row, int64_t target) {
  const int64_t width = op.rows.columns();
  if (op.rows.dtype() == DType::Float64)
    return add_sums(op.table.row<double>(target), op.rows.row<double>(row), op.table.row<double>(target),
                    width);
  const float* terms = worker.load(op.rows, row, worker.buffer(1));
  if (op.grid) return worker.kernels.add_leaves(terms, op.grid.step, op.table.row<double>(target), width);
  float* sum = Worker::target(op.table, target, worker.buffer(0));
  worker.kernels.add_scaled(worker.load(op.table, target, sum), terms, 1, sum, width);
  worker.store(sum, op.table, target);
}

void sum_groups(Team& team, const kernel::SumRows& op) {
  for (int64_t group = 0; group < op.sum.rows(); ++group) {
    const Range rows = rows_of_group(op.offsets, group);
    if (rows.size() == 0) continue;
    run(team, kernel::SumRows{op.in.slice_rows(rows), op.sum.slice_rows({group, group + 1}).flat(),
                              op.times ? op.times.slice_rows(rows) : Tensor(), op.grid});
  }
}

}  // namespace

void run(Team& team, const kernel::SumRows& op) {
  if (op.offsets) return sum_groups(team, op);
  const int64_t width = op.in.columns();
  const ColumnSums sums(team, rows_of(op.in, 2), width, op.grid);
  sums.for_runs([&](const Worker& worker, Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const float* terms = worker.load(op.in, row, worker.buffer(0));
      if (op.times) {
        worker.kernels.multiply(terms, worker.load(op.times, row, worker.buffer(1)), worker.buffer(0), width);
        terms = worker.buffer(0);
      }
      sums.add(row, terms, {0, width});
    }
  });
  sums.add_to(op.sum);
}

void run(Team& team, const kernel::RowSquares& op) {
  team.for_each(rows_of(op.in, 2), [&](const Worker& worker, int64_t row) {
    const float* values = worker.load(op.in, row, worker.buffer(0));
    const float* others = op.times ? worker.load(op.times, row, worker.buffer(1)) : values;
    const float sum = op.scale * accurate_sum({0, op.in.columns()}, [&](Range terms) {
                        return worker.kernels.dot(values + terms.begin, others + terms.begin, terms.size());
                      });
    if (op.grid) return worker.kernels.add_leaves(&sum, op.grid.step, op.sums.row<double>(row), 1);
    *op.sums.row<float>(row) = sum;
  });
}

void run(Team& team, const kernel::GatherRows& op) {
  const Range held{0, op.table.rows()};
  team.for_each(rows_of(op.out, 1), [&](const Worker& worker, int64_t row) {
    const int64_t source = *op.indices.row<int32_t>(row) - op.first_index;
    if (held.contains(source) && op.table.dtype() == op.out.dtype()) {
      std::copy_n(op.table.address(source), op.out.columns() * size_of(op.out.dtype()), op.out.address(row));
    } else if (held.contains(source)) {
      worker.store(worker.load(op.table, source, worker.buffer(0)), op.out, row);
    } else {
      std::fill_n(worker.buffer(0), op.out.columns(), 0.F);
      worker.store(worker.buffer(0), op.out, row);
    }
  });
}

void run(Team& team, const kernel::MixRows& op) {
  const int64_t width = op.out.columns();
  team.for_each(rows_of(op.out, 2), [&](const Worker& worker, int64_t row) {
    float* sums = Worker::target(op.out, row, worker.buffer(0));
    std::fill_n(sums, width, 0.F);
    for (const int32_t source : std::span(op.sources.row<int32_t>(row), op.sources.columns())) {
      if (source < 0) continue;
      worker.kernels.add_scaled(sums, worker.load(op.table, source, worker.buffer(1)),
                                op.factors ? *op.factors.row<float>(source) : 1, sums, width);
    }
    worker.store(sums, op.out, row);
  });
}

void run(Team& team, const kernel::GatherBlocks& op) {
  const int64_t width = op.width();
  const Loop rows = rows_of(op.in.columns() > op.out.columns() ? op.in : op.out, 2);
  team.for_each(rows, [&](const Worker& worker, int64_t row) {
    const float* in = worker.load(op.in, row, worker.buffer(0));
    float* out = op.grid ? worker.buffer(1) : Worker::target(op.out, row, worker.buffer(1));
    std::memset(op.grid ? static_cast<void*>(op.out.address(row)) : out, 0,
                op.out.columns() * size_of(op.grid.sum_type()));
    for (int64_t block = 0, at = 0; block < op.sources.rows(); ++block, at += width) {
      for (const int32_t source : std::span(op.sources.row<int32_t>(block), op.sources.columns())) {
        if (source < 0) continue;
        if (op.grid) {
          worker.kernels.add_leaves(in + source * width, op.grid.step, op.out.row<double>(row) + at, width);
        } else {
          worker.kernels.add_scaled(out + at, in + source * width, 1, out + at, width);
        }
      }
    }
    if (!op.grid) worker.store(out, op.out, row);
  });
}

// Each table row belongs to one thread, which takes its contributions in order: no atomics, and the same bits
// for any number of threads.
void run(Team& team, const kernel::ScatterRows& op) {
  const Range held{0, op.table.rows()};
  const int64_t width = op.rows.columns();
  require((op.table.dtype() == DType::Float64) == (op.grid || op.rows.dtype() == DType::Float64),
          "{} cannot take these sums", op.table.describe());
  const Loop owners{.count = team.threads(), .cost = op.rows.size(), .buffers = 2, .buffer_size = width};
  team.split(owners, [&](const Worker& worker, Range mine) {
    for (int64_t row = 0; row < op.rows.rows(); ++row) {
      const int64_t target = *op.indices.row<int32_t>(row) - op.first_index;
      if (!held.contains(target) || !mine.contains(target % owners.count)) continue;
      scatter_row(op, worker, row, target);
    }
  });
}

void run(Team& team, const kernel::ExpandRows& op) {
  team.split(rows_of(op.out, 0), [&](const Worker& worker, Range rows) {
    worker.kernels.expand_rows(op.in, rows, Range{0, op.out.columns()}.shifted(op.first_column),
                               Strided(op.out).from(rows.begin, 0));
  });
}

}  // namespace braid::cpu
