// All that the host reads of a step, as named numbers in one tensor on the device, so that it waits only
// once.
#pragma once

#include <algorithm>

#include "megatron_core/backend/device.h"
#include "training/objectives/objective.h"

namespace braid {

class StepSums {
 public:
  StepSums(Device& device, std::vector<std::string> names, const std::vector<std::string>& more)
      : device_(device), names_(std::move(names)) {
    names_.insert(names_.end(), more.begin(), more.end());
    values_ = device.zeros(DType::Float32, std::ssize(names_));
  }

  // The fp32 place of one number, or of `count` numbers from that one on.
  Tensor at(const std::string& name, int64_t count = 1) const {
    const int64_t first = std::ranges::find(names_, name) - names_.begin();
    return values_.slice_rows({first, first + count});
  }

  Measures read() const {
    Measures found;
    for (size_t index = 0; const float value : device_.download(values_)) found[names_[index++]] = value;
    return found;
  }

 private:
  Device& device_;
  std::vector<std::string> names_;
  Tensor values_;
};

}  // namespace braid
