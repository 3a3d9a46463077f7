#include "megatron_core/autograd/variable.h"

#include <utility>

namespace braid {

Gradient Gradient::wanted() {
  Gradient gradient;
  gradient.sum_ = std::make_shared<Sum>();
  return gradient;
}

void Gradient::add(Device& device, const Tensor& term) const {
  if (!sum_) return;
  const Sum earlier = std::exchange(*sum_, {term, true});
  if (!earlier.value) return;
  *sum_ = {earlier.is_shared ? device.empty_like(term) : earlier.value};
  device.run(kernel::Add{.a = earlier.value, .b = term, .out = sum_->value});
}

void Gradient::add_product(Device& device, kernel::Gemm product) const {
  const int64_t columns = product.b.columns();
  add_product(device, std::move(product), columns, [&](const kernel::Gemm& whole) { device.run(whole); });
}

void Gradient::add_product(Device& device, kernel::Gemm product, int64_t columns,
                           const std::function<void(const kernel::Gemm&)>& run) const {
  if (!sum_) return;
  const Sum earlier = *sum_;
  product.accumulate = earlier.value && !earlier.is_shared;
  if (!product.accumulate) *sum_ = {device.empty(product.a.dtype(), product.a.rows(), columns)};
  product.out = sum_->value;
  run(product);
  if (earlier.value && earlier.is_shared) add(device, earlier.value);
}

Tensor Gradient::take() const { return sum_ ? std::exchange(*sum_, {}).value : Tensor(); }

Saved Variable::save() const {
  if (rebuild) return rebuild;
  return [kept = value] { return kept; };
}

}  // namespace braid
