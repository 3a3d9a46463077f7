// Storage for read-only parameters, for use where no optimizer provides their storage.
#pragma once

#include <unordered_map>

#include "megatron_core/backend/device.h"
#include "megatron_core/module/logical.h"

namespace braid {

class FixedWeights final : public ParameterStore {
 public:
  // Freezes the parameters, and loads them.
  FixedWeights(const Parameters& parameters, const WeightSource& source, Device& device);

  Tensor acquire(const Parameter& parameter, Part /*part*/) override { return weights_.at(&parameter); }
  void release(const Parameter& /*parameter*/, Part /*part*/) noexcept override {}
  void gradient_complete(const Parameter& /*parameter*/) override {}

 private:
  std::unordered_map<const Parameter*, Tensor> weights_;
};

}  // namespace braid
