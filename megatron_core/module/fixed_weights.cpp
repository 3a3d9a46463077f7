#include "megatron_core/module/fixed_weights.h"

namespace braid {

FixedWeights::FixedWeights(const Parameters& parameters, const WeightSource& source, Device& device) {
  for (Parameter* parameter : parameters) {
    parameter->freeze();
    parameter->attach(*this);
    weights_[parameter] =
        parameter->format() != nullptr
            ? device.upload(read_words(source, *parameter))
            : device.cast(device.upload(read_share(source, *parameter), parameter->columns()),
                          parameter->dtype());
    parameter->hold_constant();
  }
}

}  // namespace braid
