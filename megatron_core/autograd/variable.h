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
  // The sum so far, if any. It leaves the handle empty of terms.
  Tensor take() const;

 private:
  std::shared_ptr<Tensor> sum_;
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
