#include "megatron_core/autograd/variable.h"

#include <utility>

namespace braid {

Gradient Gradient::wanted() {
  Gradient gradient;
  gradient.sum_ = std::make_shared<Tensor>();
  return gradient;
}

void Gradient::add(Device& device, const Tensor& term) const {
  if (!sum_) return;
  const Tensor earlier = std::exchange(*sum_, term);
  if (!earlier) return;
  *sum_ = device.empty_like(term);
  device.run(op::Add{.a = earlier, .b = term, .out = *sum_});
}

Tensor Gradient::take() const { return sum_ ? std::exchange(*sum_, {}) : Tensor(); }

Saved Variable::save() const {
  if (rebuild) return rebuild;
  return [kept = value] { return kept; };
}

}  // namespace braid
