// The imitation of cuDNN's attention to pages, and what it shares with that of the other forms.
#pragma once

#include "megatron_core/backend/cuda/fused_attention.h"

namespace braid::test::stand_in {

double read_element(DType dtype, const std::byte* element);
void write_element(DType dtype, std::byte* element, double value);

// Empty if cuDNN's frontend takes the shape.
std::string refusal_of(const cuda::PagedShape& shape);
// Reads whole tiles of keys and values, as a real kernel may, so a NaN beyond a sequence's end spoils its
// result.
void attend(const cuda::PagedCall& call);

}  // namespace braid::test::stand_in
