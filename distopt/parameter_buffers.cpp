#include "distopt/parameter_buffers.h"

#include "megatron_core/support/error.h"

namespace braid {

ParameterBuffers::ParameterBuffers(const Parameters& parameters, Device& device, int shards)
    : device_(device) {
  for (const BucketLayout& layout : make_buckets(parameters, shards)) {
    const Bucket bucket{layout, device.zeros(layout.dtype(), layout.size),
                        device.empty(DType::Float32, layout.size)};
    for (size_t i = 0; i < layout.parameters.size(); ++i) {
      const Parameter* parameter = layout.parameters[i];
      const auto view = [&](const Tensor& flat) {
        return flat.slice_rows(layout.places[i]).reshape(parameter->rows(), parameter->columns());
      };
      views_[parameter] = {view(bucket.weights), view(bucket.gradients)};
    }
    buckets_.push_back(bucket);
  }
  for (Parameter* parameter : parameters) {
    parameter->attach(*this);
    if (is_trainable(parameter)) continue;
    frozen_.push_back(parameter);
    views_[parameter].weight = device.empty(parameter->dtype(), parameter->rows(), parameter->columns());
  }
}

void ParameterBuffers::zero_gradients() {
  for (const Bucket& bucket : buckets_) device_.run(op::Fill{.out = bucket.gradients});
  for (auto& [parameter, views] : views_) views.completions = 0;
}

void ParameterBuffers::require_complete_gradients() const {
  for (const auto& [parameter, views] : views_) {
    require(!is_trainable(parameter) || views.completions == 1,
            "the gradient of {} was completed {} times in one step", parameter->name(), views.completions);
  }
}

Tensor ParameterBuffers::acquire(const Parameter& parameter, Part part) {
  const Views& views = views_.at(&parameter);
  require(part == Part::Weight || views.gradient, "{} is frozen, and has no gradient", parameter.name());
  return part == Part::Weight ? views.weight : views.gradient;
}

void ParameterBuffers::gradient_complete(const Parameter& parameter) { ++views_.at(&parameter).completions; }

}  // namespace braid
