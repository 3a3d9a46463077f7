// Products with a parameter's weight, however the weight is stored.
#pragma once

#include "megatron_core/autograd/pass.h"

namespace braid {

// A block of a quantized parameter, in `dtype`. `words` is the parameter's storage.
Tensor expand_weight(Device& device, const Parameter& weight, const Tensor& words, Range rows, Range columns,
                     DType dtype);
// The same for a whole parameter, in one operation however many matrices it stacks.
Tensor expand_weight(Device& device, const Parameter& weight, const Tensor& words, DType dtype);

// Calls `run` with the product, after setting its precision to the pass's, and its `b` to these rows of the
// weight. A quantized weight goes a band at a time, expanded unless the backend reads it as it is, and `run`
// gets the product for each band of the result's columns. No sum is cut, so exact mode's bits do not depend
// on the bands.
void with_weight(Pass& pass, kernel::Gemm product, const Parameter& weight, Range rows,
                 const std::function<void(const kernel::Gemm&)>& run);
// Runs the product on expert rows, with these rows of each matrix of the weight as its `b`.
void multiply_by_stack(Pass& pass, kernel::GroupedGemm op, const Parameter& weight, Range rows,
                       const ExpertRows& experts);

}  // namespace braid
