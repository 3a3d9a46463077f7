// Dividing a model's layers among pipeline stages.
#pragma once

#include <vector>

#include "megatron_core/support/range.h"

namespace braid {

// Each stage's layers, such that the costliest stage is as cheap as can be. The last stage also bears the
// output layer, which costs as much as `output_cost` layers, so that stage may get no other layer.
std::vector<Range> partition_layers(int64_t layers, int stages, double output_cost);

}  // namespace braid
