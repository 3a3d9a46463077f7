#include "megatron_core/module/recompute.h"

namespace braid {

// The second forward pass records onto the tape that is being played. A tape is a stack, so the new entries
// run next. Dropout needs no saved state: its masks depend only on a key and a position.
Variable Recompute::forward(Pass& pass, const Variable& input) {
  const std::map<std::string, Variable> earlier = pass.carried();
  Gradient any = input.gradient;
  for (const auto& [name, variable] : earlier) any = variable.gradient ? variable.gradient : any;
  const Tensor value = pass.without_gradients([&] { return inner_(pass, input).value; });

  // What the module has left for later layers collects its gradient until the module runs again.
  std::map<std::string, Gradient> left;
  for (const auto& [name, variable] : pass.carried()) {
    if (!earlier.contains(name)) left[name] = Gradient::wanted();
  }
  Variable output =
      pass.result(value, {any}, parameters(), [this, &pass, input, left](const Tensor& gradient) {
        inner_(pass, input).gradient.add(pass.device(), gradient);
        for (const auto& [name, collected] : left) {
          if (const Tensor sum = collected.take()) pass.carried().at(name).gradient.add(pass.device(), sum);
        }
      });
  for (const auto& [name, collected] : left)
    pass.carried().at(name).gradient = output.gradient ? collected : Gradient();
  return output;
}

}  // namespace braid
