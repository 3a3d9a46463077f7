#include "megatron_core/backend/cuda/fused_attention.h"
#include "megatron_core/support/error.h"

namespace braid::cuda {
namespace {

class Absent final : public FusedAttention {
 public:
  FusedPlan plan(const FusedShape& /*shape*/) override { return {kWhy}; }
  FusedPlan plan(const PagedShape& /*shape*/) override { return {kWhy}; }
  void run(const FusedCall& /*call*/) override { defect("there is no plan to run"); }
  void run(const PagedCall& /*call*/) override { defect("there is no plan to run"); }

 private:
  static constexpr const char* kWhy = "this build has no cuDNN frontend";
};

}  // namespace

std::unique_ptr<FusedAttention> make_fused_attention(Queue& /*queue*/) { return std::make_unique<Absent>(); }

}  // namespace braid::cuda
