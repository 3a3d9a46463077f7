#include "megatron_core/backend/cuda/grouped_library.h"
#include "megatron_core/support/error.h"

namespace braid::cuda {

std::string why_no_grouped_library() { return "braid was built without CUTLASS"; }

void run_in_library(Queue& /*queue*/, const GroupedProblems& /*problems*/) {
  defect("{}", why_no_grouped_library());
}

}  // namespace braid::cuda
