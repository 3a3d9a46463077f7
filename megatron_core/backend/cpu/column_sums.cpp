#include "megatron_core/backend/cpu/column_sums.h"

#include <algorithm>

#include "megatron_core/support/error.h"

namespace braid::cpu {
namespace {

constexpr int64_t kShortestRun = 16, kMostRuns = 96;

}  // namespace

ColumnSums::ColumnSums(Team& team, const Loop& rows, int64_t width, kernel::Grid grid)
    : team_(team),
      rows_(rows),
      width_(width),
      grid_(grid),
      run_length_(std::max(kShortestRun, ceil_div(rows.count, kMostRuns))),
      runs_(ceil_div(rows.count, run_length_)) {
  if (grid) {
    exact_ = team.partial_sums<double>(runs_ * width);
  } else {
    rounded_ = team.partial_sums<float>(runs_ * width);
  }
}

void ColumnSums::for_runs(const std::function<void(const Worker&, Range)>& body) const {
  team_.for_each({runs_, rows_.cost * run_length_, rows_.buffers, rows_.buffer_size},
                 [&](const Worker& worker, int64_t run) {
                   body(worker, block_at(run * run_length_, run_length_, rows_.count));
                 });
}

void ColumnSums::add(int64_t row, const float* terms, Range sums) const {
  const int64_t at = row / run_length_ * width_ + sums.begin;
  if (grid_) return team_.kernels().add_leaves(terms, grid_.step, exact_ + at, sums.size());
  team_.kernels().add_scaled(rounded_ + at, terms, 1, rounded_ + at, sums.size());
}

void ColumnSums::add_to(const Tensor& total, int64_t first) const {
  require(total.dtype() == grid_.sum_type(), "{} cannot take these sums", total.describe());
  for (int64_t at = first; at < runs_ * width_; at += width_) {
    if (grid_) {
      add_sums(total.row<double>(0), exact_ + at, total.row<double>(0), total.size());
    } else {
      team_.kernels().add_scaled(total.row<float>(0), rounded_ + at, 1, total.row<float>(0), total.size());
    }
  }
}

}  // namespace braid::cpu
