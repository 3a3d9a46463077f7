#include "megatron_core/backend/cpu/rounding.h"

#include <atomic>

#include "megatron_core/backend/cpu/kernels.h"

namespace braid::cpu {

void round_block(const Worker& worker, const kernel::RoundSums& op, Strided sums, Range rows, Range columns) {
  const VectorKernels& kernels = worker.kernels;
  const int64_t width = columns.size();
  float *values = worker.scratch(0, 2 * width), *addend = values + width;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    kernels.widen(DType::Float64, sums.from(row - rows.begin, 0).first, values, width);
    if (kernels.reaches(values, static_cast<float>(op.grid.limit()), width))
      std::atomic_ref(*op.out_of_range.row<float>(0)) = 1;
    if (op.addend) {
      const int64_t own = op.addend.rows() == 1 ? 0 : row;
      worker.load_block(op.addend, {own, own + 1}, columns, addend);
      kernels.add_scaled(values, addend, 1, values, width);
    }
    worker.store_block(values, op.out, {row, row + 1}, columns);
  }
}

void run(Team& team, const kernel::RoundSums& op) {
  team.split(rows_of(op.sums, 0), [&](const Worker& worker, Range rows) {
    round_block(worker, op, Strided(op.sums).from(rows.begin, 0), rows, {0, op.sums.columns()});
  });
}

}  // namespace braid::cpu
