// When two computations of the same gradient count as the same.
#pragma once

#include "megatron_core/module/host_tensors.h"

namespace braid {

// Two gradients agree if, in L2, |error| <= relative * |that tensor| + floor * |the whole gradient|.
// The second term is for gradients that are zero in theory, such as that of the K bias without RoPE.
struct Tolerance {
  double relative = 0;
  double floor = 0;
  double loss = 0;  // relative

  static Tolerance of(DType dtype);
};

struct TensorError {
  std::string name;
  double error = 0;
  double allowed = 0;
  double expected_norm = 0;
  double actual_norm = 0;

  bool agrees() const { return error <= allowed; }  // false for NaN
  double share_of_allowed() const { return error == 0 ? 0 : error / allowed; }
};

// Returns an entry for each tensor, in the model's order.
std::vector<TensorError> compare_tensors(const HostTensors& expected, const HostTensors& actual,
                                         Tolerance tolerance);

}  // namespace braid
