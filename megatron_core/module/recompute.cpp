#include "megatron_core/module/recompute.h"

namespace braid {

// The second forward pass records onto the tape that is being played. A tape is a stack, so the new entries
// run next. Dropout needs no saved state: its masks depend only on a key and a position.
Variable Recompute::forward(Pass& pass, const Variable& input) {
  const Tensor output = pass.without_gradients([&] { return inner_(pass, input).value; });
  return pass.result(output, {input.gradient}, parameters(), [this, &pass, input](const Tensor& gradient) {
    inner_(pass, input).gradient.add(pass.device(), gradient);
  });
}

}  // namespace braid
