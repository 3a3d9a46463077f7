#include "megatron_core/backend/cases/compare.h"

#include <fmt/format.h>

#include <cmath>

#include "megatron_core/backend/cases/cases.h"

namespace braid {

std::vector<OpCheck> check_operations(Device& tested, Device& reference) {
  using Kind = Operands::Kind;
  std::vector<OpCheck> checks;
  for (const OperationCase& one : operation_cases()) {
    for (const auto& [dtype, allowed] :
         {std::pair{DType::Float32, 1e-5}, {DType::BFloat16, 1e-2}, {DType::Float16, 2e-3}}) {
      for (const auto& [kind, size] : {std::pair{Kind::Aligned, one.aligned}, {Kind::Strided, one.strided}}) {
        Operands actual(tested, dtype, size, kind);
        Operands expected(reference, dtype, size, kind);
        OpCheck& check = checks.emplace_back(OpCheck{
            fmt::format("{}, {}, {}", one.name, name_of(dtype), actual.is_strided() ? "strided" : "aligned"),
            INFINITY, allowed});
        try {
          one.run(actual);
          one.run(expected);
          check.error = actual.error_beside(expected);
        } catch (const std::exception& error) {
          check.failure = error.what();
        }
      }
    }
  }
  return checks;
}

}  // namespace braid
