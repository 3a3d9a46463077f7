// The cross-entropy of each scored token, with an optional z-loss.
#include "training/objectives/objective.h"

namespace braid {
namespace {

class NextToken final : public Objective {
 public:
  NextToken() : Objective({.name = "next_token", .has_perplexity = true, .device_sums = {"z_loss"}}) {}

  std::unique_ptr<Objective> copy() const override { return std::make_unique<NextToken>(*this); }

  void declare(const config::Section& model) override {
    model
        .key("z_loss_coeff", z_factor_,
             "The factor on each token's squared log of the sum of exp of its logits, which is added to the "
             "loss.")
        .at_least(0);
  }

  void check(const Objective& chosen) const override {
    if (&chosen != this && z_factor_ > 0)
      config::conflict({"model.objective", "model.z_loss_coeff"},
                       "the z-loss is a mean over tokens, and only next_token's loss is one too");
  }

  Terms begin(const GlobalBatch& /*batch*/, const RankContext& context, bool training) override {
    z_loss_ = {};
    if (!training || z_factor_ == 0) return {};
    z_loss_ = context.device.zeros(context.groups.sum_type(), 1);
    return {{"z_loss", z_loss_}};
  }

  void add(ScoredLogits& logits) override {
    logits.for_each_block([&](const LogitBlock& block) {
      block.add_cross_entropy(
          {.loss = logits.loss(), .z_loss = z_loss_, .z_factor = z_loss_ ? z_factor_ : 0});
    });
  }

 private:
  float z_factor_ = 0;
  Tensor z_loss_;
};

}  // namespace

std::shared_ptr<Objective> next_token_objective() { return std::make_shared<NextToken>(); }

}  // namespace braid
