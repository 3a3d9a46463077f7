// The cases of the operations that only generation uses. cases.cpp lists them with the others.
#pragma once

#include "megatron_core/backend/cases/operands.h"

namespace braid::cases {

// `rows` sequences each read about `depth` tokens, and then go on.
void paged_attention(Operands& with);
// The vocabulary is `width`.
void sampling(Operands& with);

}  // namespace braid::cases
