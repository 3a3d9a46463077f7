#include "training/skips.h"

#include <algorithm>
#include <cmath>

namespace braid {
namespace {

constexpr size_t kLeastNorms = 3, kMostNorms = 50;  // behind the median
constexpr int64_t kMostNotFinite = 20;

double upper_median(std::vector<double> numbers) {
  const auto middle = numbers.begin() + std::ssize(numbers) / 2;
  std::ranges::nth_element(numbers, middle);
  return *middle;
}

}  // namespace

UpdateGate Skips::gate_for(int64_t step) const {
  if (config_.lists(step)) return {.is_closed = true};
  if (!config_.spike_factor) return {};
  if (recent_norms_.size() < kLeastNorms) return {.most_norm = INFINITY};
  return {.most_norm = *config_.spike_factor * upper_median(recent_norms_)};
}

// The norms are kept whether or not the rule is on, so that it can be turned on at any checkpoint. A spike's
// norm counts too: a lasting rise then moves the median, where it would otherwise stop all training.
std::string Skips::record(const UpdateGate& gate, const StepResult& result) {
  if (gate.is_closed) return "trainer.skip_steps lists it";
  if (result.skipped)
    return fmt::format("its gradients overflow at a loss scale of {}", result.loss_scale.value_or(1));
  const double norm = result.gradient_norm;
  not_finite_in_a_row_ = std::isfinite(norm) ? 0 : not_finite_in_a_row_ + 1;
  if (std::isfinite(norm) && norm > 0) recent_norms_.push_back(norm);
  if (recent_norms_.size() > kMostNorms) recent_norms_.erase(recent_norms_.begin());
  if (!result.withheld) return "";
  if (!std::isfinite(norm)) return "its gradient norm is not finite";
  const double factor = config_.spike_factor.value_or(1);
  return fmt::format("its gradient norm of {:.3g} is more than {:g} times the recent median of {:.3g}", norm,
                     factor, gate.most_norm.value_or(0) / factor);
}

bool Skips::is_hopeless() const { return not_finite_in_a_row_ >= kMostNotFinite; }

}  // namespace braid
