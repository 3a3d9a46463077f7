// A value in a forward pass, with the place where its gradient will collect.
#pragma once

#include <functional>
#include <memory>

#include "megatron_core/backend/device.h"

namespace braid {

// A handle to a variable's gradient; empty if nothing trainable lies behind the variable. Backward closures
// capture this rather than the variable, so that they do not keep its value alive.
class Gradient {
 public:
  static Gradient wanted();

  explicit operator bool() const { return sum_ != nullptr; }
  // A tensor that has been handed over is shared, and nobody writes to it again.
  void add(Device& device, const Tensor& term) const;
  // Adds a product without transposes, whose `out` is left absent. If no one else has the sum so far, it is
  // added to in place.
  void add_product(Device& device, kernel::Gemm product) const;
  // The sum so far, if any. It leaves the handle empty of terms.
  Tensor take() const;

 private:
  struct Sum {
    Tensor value;
    bool is_shared = false;
  };

  std::shared_ptr<Sum> sum_;
};

// Gives a value back in the backward pass.
using Saved = std::function<Tensor()>;

struct Variable {
  Tensor value;
  Gradient gradient;
  Saved rebuild;  // set if making the value again is better than keeping it

  Saved save() const;
};

}  // namespace braid
