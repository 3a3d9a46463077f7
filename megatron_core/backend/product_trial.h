// The matrix product with which a backend shows that it can serve exact mode.
#pragma once

#include "megatron_core/backend/operations.h"

namespace braid {

struct ProductTrial {
  DType dtype = DType::Float32;
  int64_t m = 0, n = 0, k = 0;
  MatmulPrecision precision = MatmulPrecision::Highest;
};

}  // namespace braid
