#include <algorithm>

#include "megatron_core/backend/cpu/kernels.h"

namespace braid::cpu {

void run(Team& team, const kernel::SumRows& op) {
  const int64_t width = op.in.columns();
  float* partial = team.partial_sums(width);
  team.for_each(rows_of(op.in, 2), [&](const Worker& worker, int64_t row) {
    const float* terms = worker.load(op.in, row, worker.buffer(0));
    if (op.times) {
      worker.kernels.multiply(terms, worker.load(op.times, row, worker.buffer(1)), worker.buffer(0), width);
      terms = worker.buffer(0);
    }
    float* sum = partial + worker.index * width;
    worker.kernels.add_scaled(sum, terms, 1, sum, width);
  });
  team.add_partial_sums(partial, width, op.sum);
}

void run(Team& team, const kernel::RowSquares& op) {
  team.for_each(rows_of(op.in, 0), [&](const Worker& worker, int64_t row) {
    const float* values = op.in.row<float>(row);
    *op.sums.row<float>(row) = accurate_sum({0, op.in.columns()}, [&](Range terms) {
      return worker.kernels.dot(values + terms.begin, values + terms.begin, terms.size());
    });
  });
}

void run(Team& team, const kernel::GatherRows& op) {
  const Range held{0, op.table.rows()};
  team.for_each(rows_of(op.out, 1), [&](const Worker& worker, int64_t row) {
    const int64_t source = *op.indices.row<int32_t>(row) - op.first_index;
    if (held.contains(source)) {
      worker.store(worker.load(op.table, source, worker.buffer(0)), op.out, row);
    } else {
      std::fill_n(worker.buffer(0), op.out.columns(), 0.F);
      worker.store(worker.buffer(0), op.out, row);
    }
  });
}

// Each table row belongs to one thread, which takes its contributions in order: no atomics, and the same bits
// for any number of threads.
void run(Team& team, const kernel::ScatterRows& op) {
  const Range held{0, op.table.rows()};
  const int64_t width = op.rows.columns();
  const Loop owners{.count = team.threads(), .cost = op.rows.size(), .buffers = 2, .buffer_size = width};
  team.split(owners, [&](const Worker& worker, Range mine) {
    for (int64_t row = 0; row < op.rows.rows(); ++row) {
      const int64_t target = *op.indices.row<int32_t>(row) - op.first_index;
      if (!held.contains(target) || !mine.contains(target % owners.count)) continue;
      float* sum = Worker::target(op.table, target, worker.buffer(0));
      worker.kernels.add_scaled(worker.load(op.table, target, sum),
                                worker.load(op.rows, row, worker.buffer(1)), 1, sum, width);
      worker.store(sum, op.table, target);
    }
  });
}

}  // namespace braid::cpu
