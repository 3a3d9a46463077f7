#include "megatron_core/backend/cases/operands.h"

#include <algorithm>
#include <cmath>

namespace braid {
namespace {

constexpr int64_t kGuardRows = 8;
constexpr size_t kTimedPeriod = 65'537;

}  // namespace

Tensor Operands::positive_floats(int64_t count) {
  Tensor values = floats(count);
  device_.run(kernel::Multiply{values, values, values});
  return values;
}

Tensor Operands::integers(int64_t rows, int64_t columns, int32_t limit) {
  std::vector<int32_t> values(rows * columns);
  for (int32_t& value : values) value = static_cast<int32_t>((key_ = key_.derive(0)).bits % limit);
  return kept_.emplace_back(device_.upload(values, columns));
}

Tensor Operands::private_floats(int64_t rows, int64_t columns, float value) {
  device_.run(kernel::Fill{workspace(rows, columns, DType::Float32), value});
  return kept_.back();
}

Tensor Operands::add(int64_t rows, int64_t columns, DType type, int64_t margin) {
  const bool is_timed = kind_ == Kind::Timed;
  std::vector<float> values((rows + (is_timed ? 0 : 2 * kGuardRows)) * (columns + 2 * margin));
  const size_t drawn = is_timed ? std::min(values.size(), kTimedPeriod) : values.size();
  fill_normal(key_ = key_.derive(0), {}, 1, std::span(values).first(drawn));
  for (size_t i = drawn; i < values.size(); ++i) values[i] = values[i - drawn];
  const Tensor wide = device_.upload(values, columns + 2 * margin);
  if (is_timed) return device_.cast(wide, type);

  kept_.push_back(wide);
  guarded_.push_back({device_.cast(wide, type), margin});
  return guarded_.back()
      .whole.slice_rows(Range{0, rows}.shifted(kGuardRows))
      .slice_columns(Range{0, columns}.shifted(margin));
}

double Operands::error_beside(const Operands& reference) const {
  double worst = 0;
  for (size_t i = 0; i < guarded_.size(); ++i) {
    const auto& [whole, margin] = guarded_[i];
    const std::vector<float> actual = device_.download(whole);
    const std::vector<float> expected = reference.device_.download(reference.guarded_[i].whole);
    double error = 0;
    double squares = 1e-30;
    for (int64_t at = 0; at < whole.size(); ++at) {
      const bool is_inside = Range{kGuardRows, whole.rows() - kGuardRows}.contains(at / whole.columns()) &&
                             Range{margin, whole.columns() - margin}.contains(at % whole.columns());
      if (!std::isfinite(actual[at] - expected[at]) || (!is_inside && actual[at] != expected[at]))
        return INFINITY;
      error += std::pow(double{actual[at]} - expected[at], 2);
      squares += is_inside ? std::pow(expected[at], 2) : 0;
    }
    worst = std::max(worst, std::sqrt(error / squares));
  }
  return worst;
}

}  // namespace braid
