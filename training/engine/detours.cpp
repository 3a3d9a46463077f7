#include "training/engine/detours.h"

#include <fmt/core.h>

#include <algorithm>

namespace braid::plan {
namespace {

constexpr double kFlopsPerByte = 150;  // 400 TFLOP/s beside 2.7 TB/s
// How many times as long a product takes without tensor cores, and in TF32.
constexpr double kPlainSlowdown = 8, kTf32Slowdown = 2;
// What the blocked path writes and reads for each score, and exact mode for each element of each leaf's
// product.
constexpr double kForwardScoreBytes = 16, kBackwardScoreBytes = 44, kLeafBytes = 8;

// The bytes that an operation moves beyond those of its fast path.
struct DetourBytes {
  bool is_exact;

  // `products` is how many the pass has for each score.
  double of_scores(const kernel::Attention& op, double flops, double products, double bytes) const {
    AttentionLoad load{op.query.dtype(), op.query.columns() / op.head_size, op.key.columns() / op.head_size,
                       op.head_size};
    for (size_t i = 1; i < op.segment_offsets.size(); ++i)
      load.longest = std::max<int64_t>(load.longest, op.segment_offsets[i] - op.segment_offsets[i - 1]);
    load.has_dropout = op.dropout.probability > 0;
    load.rules = op.rules;
    const double scores = flops / (2 * products * static_cast<double>(op.head_size));
    return why_blocked(load, is_exact).empty() ? 0 : scores * bytes;
  }

  double operator()(const kernel::Attention* op) const {
    return of_scores(*op, op->work().matrix_flops, 2, kForwardScoreBytes);
  }
  double operator()(const kernel::AttentionBackward* op) const {
    return of_scores(op->forward, op->work().matrix_flops, 5, kBackwardScoreBytes);
  }
  double operator()(const kernel::LeafGemm* op) const {
    return kLeafBytes * static_cast<double>(op->product.out.size() * std::ssize(op->leaf_ends));
  }
  double operator()(const auto* /*op*/) const { return 0; }
};

}  // namespace

std::string why_blocked(const AttentionLoad& load, bool is_exact) {
  constexpr int64_t kWidestHead = 256, kWorkspaceBytes = int64_t{2} << 30;
  if (is_exact) return "cuDNN's bits could depend on the layout";
  if (load.dtype == DType::Float32) return "cuDNN has no fused attention in fp32";
  if (load.head_size > kWidestHead || load.head_size % 8 != 0)
    return fmt::format("cuDNN takes heads of up to {} features, in eights, and these have {}", kWidestHead,
                       load.head_size);
  const int64_t of_key_head =
      load.heads / load.key_heads * load.longest * (4 * load.longest + 8 * load.head_size + 4);
  const bool has_window = load.rules.window > 0 && load.rules.window < load.longest;
  if (load.has_dropout && has_window && load.rules.cap == 0 && of_key_head > kWorkspaceBytes)
    return "segments this long need tiles, and cuDNN has no dropout in the tiles of a window";
  return "";
}

double detour_flops(kernel::Operation operation, const TrainerConfig& trainer) {
  if (!trainer.wants_gpu()) return 0;
  double slowdown = 1;
  if (trainer.compute_type() == DType::Float32)
    slowdown = trainer.rounds_products() ? kTf32Slowdown : kPlainSlowdown;
  return (slowdown - 1) * kernel::work_of(operation).matrix_flops +
         kFlopsPerByte * std::visit(DetourBytes{trainer.exact}, operation);
}

}  // namespace braid::plan
