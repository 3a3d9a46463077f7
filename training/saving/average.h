// The mean of several models or adapters, for `braid export --average`.
#pragma once

#include "models/peft/stored_adapter.h"
#include "training/saving/saved_model.h"

namespace braid {

// Sums in fp64, so that a mean is rounded only once.
class Mean {
 public:
  void add(std::span<const float> values);
  std::vector<float> values() const;

 private:
  std::vector<double> sums_;
  double count_ = 0;
};

// Both refuse sources whose tensors do not mean the same, and name the difference.
void require_like_models(const std::vector<SavedModel>& models, const std::vector<std::string>& names);
// The first adapter, with each tensor replaced by the mean of all adapters' own.
peft::StoredAdapter mean_adapter(const std::vector<peft::StoredAdapter>& adapters,
                                 const std::vector<std::string>& names);

}  // namespace braid
