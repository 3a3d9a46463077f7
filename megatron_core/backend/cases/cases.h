// The one set of cases for backend operations. The tests and `braid doctor` compare backends on them, and the
// kernel benchmarks time them. Every operation must appear in a case.
#pragma once

#include "megatron_core/backend/cases/operands.h"

namespace braid {

struct OperationCase {
  const char* name;
  void (*run)(Operands&);
  CaseSize aligned, strided;
  std::vector<CaseSize> timed;  // sizes from real models, mostly GPT-2 124M's with 2,048 tokens
};

const std::vector<OperationCase>& operation_cases();

}  // namespace braid
