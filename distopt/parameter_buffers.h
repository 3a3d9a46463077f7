// The memory behind one rank's parameters.
#pragma once

#include <unordered_map>

#include "distopt/buckets.h"
#include "megatron_core/backend/device.h"

namespace braid {

struct Bucket {
  BucketLayout layout;
  Tensor weights;    // in the parameters' own type
  Tensor gradients;  // fp32: their one home
};

// A trainable parameter is a view into its bucket. A frozen one has a weight and nothing else.
class ParameterBuffers final : public ParameterStore {
 public:
  ParameterBuffers(const Parameters& parameters, Device& device, int shards);

  const std::vector<Bucket>& buckets() const { return buckets_; }
  const Parameters& frozen() const { return frozen_; }

  void zero_gradients();
  // Guards against reducing a gradient that a backward pass has yet to add to.
  void require_complete_gradients() const;

  Tensor acquire(const Parameter& parameter, Part part) override;
  void release(const Parameter& /*parameter*/, Part /*part*/) noexcept override {}
  void gradient_complete(const Parameter& parameter) override;

 private:
  struct Views {
    Tensor weight, gradient;
    int completions = 0;
  };

  Device& device_;
  std::vector<Bucket> buckets_;
  Parameters frozen_;
  std::unordered_map<const Parameter*, Views> views_;
};

}  // namespace braid
