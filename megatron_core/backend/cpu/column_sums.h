// Sums over the rows of a matrix, whose bits do not depend on the number of threads.
#pragma once

#include "megatron_core/backend/cpu/team.h"

namespace braid::cpu {

// The rows are cut into runs by their number alone. A thread sums whole runs, and the runs' sums are then
// added in order. On a grid, each row of terms is a leaf.
class ColumnSums {
 public:
  // `rows` is the loop over single rows, and `width` the number of sums.
  ColumnSums(Team& team, const Loop& rows, int64_t width, kernel::Grid grid);

  // Calls body(worker, rows) for each run.
  void for_runs(const std::function<void(const Worker&, Range)>& body) const;
  // Adds the terms of `row` to some of the sums.
  void add(int64_t row, const float* terms, Range sums) const;
  // total += as many sums as it has elements, from `first` on.
  void add_to(const Tensor& total, int64_t first = 0) const;

 private:
  Team& team_;
  Loop rows_;
  int64_t width_;
  kernel::Grid grid_;
  int64_t run_length_, runs_;
  // Each run's sums: `exact_` on a grid, and else `rounded_`.
  float* rounded_ = nullptr;
  double* exact_ = nullptr;
};

}  // namespace braid::cpu
