// The cases for the operations of a mixture of experts. cases.cpp lists them with the others.
#pragma once

#include "megatron_core/backend/cases/operands.h"

namespace braid::cases {

// The sizes are tokens, experts, and experts for each token. The experts are a multiple of 3.
void routing(Operands& with);
// The sizes are the rows, and the columns and the depth of each group's product.
void grouped_products(Operands& with);
void exact_grouped_products(Operands& with);

}  // namespace braid::cases
