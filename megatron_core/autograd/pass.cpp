#include "megatron_core/autograd/pass.h"

#include <algorithm>

#include "megatron_core/autograd/weight_product.h"

namespace braid {

WeightLease::WeightLease(const Parameter& parameter, Device& device, DType dtype)
    : Lease(parameter, ParameterStore::Part::Weight) {
  tensor_ = parameter.format() != nullptr ? expand_weight(device, parameter, tensor_, dtype)
                                          : device.cast(tensor_, dtype);
}

Pass::Pass(Device& device, const MicroBatch& batch, const PassOptions& options)
    : device_(device),
      host_batch_(batch),
      options_(options),
      batch_{.ids = device.upload(batch.ids),
             .positions = device.upload(batch.positions),
             .coordinates = device.upload(batch.coordinates, 2),
             .scored_rows = device.upload(batch.scored_rows),
             .labels = device.upload(batch.labels)},
      recording_(options.training) {}

WeightLease Pass::weight(const Parameter* parameter) const {
  if (parameter == nullptr) return {};
  return {*parameter, device_, options_.dtype};
}

Variable Pass::result(Tensor value, std::initializer_list<Gradient> inputs, Parameters parameters,
                      Backward backward) {
  Variable output{.value = std::move(value)};
  const bool needed =
      std::ranges::any_of(parameters, is_trainable) ||
      std::ranges::any_of(inputs, [](const Gradient& input) { return static_cast<bool>(input); });
  if (recording_ && needed) {
    output.gradient = Gradient::wanted();
    tape_.record(std::move(parameters), [gradient = output.gradient, backward = std::move(backward)] {
      if (const Tensor sum = gradient.take()) backward(sum);
    });
  }
  return output;
}

}  // namespace braid
