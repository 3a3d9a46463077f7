#include "megatron_core/module/recompute.h"

namespace braid {

// The second run records onto the tape that is being played. A tape is a stack, so those entries come next.
// Dropout needs no care: its masks depend on position alone.
Variable Recompute::forward(Pass& pass, const Variable& input) {
  const Tensor output = pass.without_gradients([&] { return inner_(pass, input).value; });
  return pass.result(output, {input.gradient}, parameters(), [this, &pass, input](const Tensor& gradient) {
    inner_(pass, input).gradient.add(pass.device(), gradient);
  });
}

}  // namespace braid
