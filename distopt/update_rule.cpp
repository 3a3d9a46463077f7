#include "distopt/update_rule.h"

#include <numeric>

namespace braid {

void MatrixRule::transform_maps(Device& device, const Tensor& matrix, std::span<const int64_t> turns,
                                MatmulPrecision precision) const {
  if (turns.empty()) return device.run(kernel::Copy{transform(device, matrix, precision), matrix});
  const int64_t period = std::reduce(turns.begin(), turns.end()), periods = matrix.rows() / period;
  const int64_t columns = matrix.columns();
  const Tensor by_period = matrix.reshape(periods, period * columns);
  int64_t first = 0;
  for (const int64_t rows : turns) {
    const Tensor place = by_period.slice_columns({first * columns, (first + rows) * columns});
    const Tensor map = device.empty(matrix.dtype(), periods * rows, columns);
    device.run(kernel::Copy{place, map.reshape(periods, place.columns())});
    device.run(kernel::Copy{transform(device, map, precision).reshape(periods, place.columns()), place});
    first += rows;
  }
}

}  // namespace braid
