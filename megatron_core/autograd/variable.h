// A value in a forward pass, with the place where its gradient will collect.
#pragma once

#include <functional>
#include <memory>

#include "megatron_core/backend/device.h"

namespace braid {

// A handle to a variable's gradient; empty if the variable depends on nothing trainable. Backward closures
// capture the Gradient rather than the Variable, so that they do not keep the variable's value alive.
class Gradient {
 public:
  static Gradient wanted();

  explicit operator bool() const { return sum_ != nullptr; }
  // Adds `term` to the gradient. The gradient may keep `term` without a copy, so nobody
  // may write to it again.
  void add(Device& device, const Tensor& term) const;
  // Adds a matrix product, which must have no transposes and no `out`. If the sum so far is not shared, the
  // GEMM accumulates into it in place.
  void add_product(Device& device, kernel::Gemm product) const;
  // The same for a product of `columns` columns that `run` computes. `run` is given the product with its
  // `out` and `accumulate` set.
  void add_product(Device& device, kernel::Gemm product, int64_t columns,
                   const std::function<void(const kernel::Gemm&)>& run) const;
  // Returns the sum so far, or an absent tensor if no term has been added, and clears the sum.
  Tensor take() const;

 private:
  struct Sum {
    Tensor value;
    bool is_shared = false;
  };

  std::shared_ptr<Sum> sum_;
};

// Returns a forward value during the backward pass, either kept or computed again.
using Saved = std::function<Tensor()>;

struct Variable {
  Tensor value;
  Gradient gradient;
  Saved rebuild;  // set if computing the value again is better than keeping it

  Saved save() const;
};

}  // namespace braid
