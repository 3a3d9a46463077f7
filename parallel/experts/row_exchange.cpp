#include "parallel/experts/row_exchange.h"

#include <numeric>

namespace braid {
namespace {

// A matrix's columns in equal shares, of which the last are padded. Stacked, the shares follow each other.
struct ColumnShares {
  int64_t columns = 0;
  int count = 1;

  int64_t width() const { return ceil_div(columns, count); }
  Tensor room(Device& device, DType dtype, int64_t rows) const {
    return columns % count == 0 ? device.empty(dtype, rows, width()) : device.zeros(dtype, rows, width());
  }
  // Calls copy(of the matrix, of the stack) for each of these shares, which are all that `stacked` has.
  template <class Copy>
  void pair_up(const Tensor& matrix, const Tensor& stacked, Range shares, Copy copy) const {
    for (int64_t share = shares.begin; share < shares.end; ++share) {
      const Range own = overlap({share * width(), (share + 1) * width()}, {0, columns});
      if (own.size() <= 0 || matrix.rows() == 0) continue;
      const Range rows = Range{0, matrix.rows()}.shifted((share - shares.begin) * matrix.rows());
      copy(matrix.slice_columns(own), stacked.slice_rows(rows).slice_columns({0, own.size()}));
    }
  }
};

}  // namespace

Tensor RowExchange::run_whole(const RankContext& context, const Tensor& rows) const {
  Tensor out =
      context.device.empty(rows.dtype(), std::reduce(received.begin(), received.end()), rows.columns());
  RowExchange elements = *this;
  for (std::vector<int64_t>* counts : {&elements.sent, &elements.received}) {
    for (int64_t& count : *counts) count *= rows.columns();
  }
  context.groups.expert().all_to_all(rows, elements.sent, out, elements.received).wait();
  return out;
}

// Terms are summed before they travel, and each rank then has its own columns of the sum as its term.
Tensor RowExchange::run(const RankContext& context, const Tensor& rows, Values values) const {
  Device& device = context.device;
  Communicator& splitting = context.groups.expert_tensor();
  if (splitting.size() == 1) return run_whole(context, rows);
  const ColumnShares shares{rows.columns(), splitting.size()};
  const Range all{0, splitting.size()}, own{splitting.rank(), splitting.rank() + 1};
  const bool has_terms = values == Values::Terms;
  const Range before = has_terms ? all : own, after = has_terms ? own : all;

  Tensor stacked = shares.room(device, rows.dtype(), before.size() * rows.rows());
  shares.pair_up(rows, stacked, before,
                 [&](const Tensor& in, const Tensor& out) { device.run(kernel::Copy{in, out}); });
  if (has_terms) {
    const Tensor terms = std::exchange(stacked, device.empty(rows.dtype(), rows.rows(), shares.width()));
    splitting.reduce_scatter(terms, stacked).wait();
  }
  stacked = run_whole(context, stacked);
  const int64_t height = stacked.rows();
  if (!has_terms) {
    const Tensor share =
        std::exchange(stacked, device.empty(rows.dtype(), all.size() * height, shares.width()));
    splitting.all_gather(share, stacked).wait();
  }
  Tensor arrived = has_terms ? device.zeros(rows.dtype(), height, rows.columns())
                             : device.empty(rows.dtype(), height, rows.columns());
  shares.pair_up(arrived, stacked, after,
                 [&](const Tensor& out, const Tensor& in) { device.run(kernel::Copy{in, out}); });
  return arrived;
}

}  // namespace braid
