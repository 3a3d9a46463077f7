#include "megatron_core/backend/cuda/fused_attention.h"

namespace braid::cuda {
namespace {

class Absent final : public FusedAttention {
 public:
  std::string run(const kernel::Attention& /*op*/) override { return "this build has no cuDNN frontend"; }
  std::string run(const kernel::AttentionBackward& op) override { return run(op.forward); }
};

}  // namespace

std::unique_ptr<FusedAttention> make_fused_attention(Queue& /*queue*/) { return std::make_unique<Absent>(); }

}  // namespace braid::cuda
