// When two computations of the same tensors count as the same.
#pragma once

#include "megatron_core/module/host_tensors.h"

namespace braid {

// Two tensors agree if, in L2, |error| <= relative * |that tensor| + floor * |all tensors together|. The
// second term is for gradients that are zero in theory, such as that of the K bias without RoPE. The default
// tolerance demands equal bits.
struct Tolerance {
  double relative = 0;
  double floor = 0;
};

// For two computations in fp32 that sum in different orders.
inline constexpr Tolerance kFloat32Tolerance{.relative = 1e-4, .floor = 1e-7};
// In 16 bits, a gradient that nearly cancels is mostly the rounding of terms far larger than itself.
inline constexpr Tolerance kNarrowTolerance{.relative = 1e-4, .floor = 1e-5};
// How many times the measured effect of rounding an error may be.
inline constexpr double kRoundingMargin = 4;

// A router's choice is a near tie if logits that are off by this share of the largest one would turn it.
inline constexpr float kFloat32Nearness = 1e-4F, kNarrowNearness = 0.05F;

struct TensorError {
  std::string name;
  double error = 0;
  double allowed = 0;
  double expected_norm = 0;
  double actual_norm = 0;
  bool has_same_bits = true;

  // A NaN never agrees.
  bool agrees() const { return allowed == 0 ? has_same_bits && error == 0 : error <= allowed; }
  double share_of_allowed() const { return error == 0 ? 0 : error / allowed; }
};

// Returns an entry for each tensor of `expected`, in the model's order.
std::vector<TensorError> compare_tensors(const HostTensors& expected, const HostTensors& actual,
                                         Tolerance tolerance);

// Adds to what each tensor is allowed a multiple of what rounding does to it. `rounding` compares two
// computations on one rank that differ only in rounding.
void allow_for_rounding(std::vector<TensorError>& errors, const std::vector<TensorError>& rounding);

}  // namespace braid
