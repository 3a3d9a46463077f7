// AdamW, as PyTorch has it.
#include "distopt/update_rule.h"

namespace braid::rules {
namespace {

class AdamW final : public UpdateRule {
 public:
  AdamW()
      : UpdateRule("AdamW", {{"adamw"},
                             {"fused_adam"},
                             {"distributed_fused_adam", true},
                             {"mcore_distributed_optim", true}}) {}

  void declare(const config::Section& optim) override {
    optim.key("betas", betas_, "AdamW's two decay rates.").at_least(0).below(1);
    optim.key("eps", epsilon_, "Added to AdamW's denominator.").at_least(1e-30);
  }

  void check() const override {
    if (betas_.size() != 2)
      config::conflict({"model.optim.betas"}, "AdamW takes two betas, as in [0.9, 0.95]");
  }

  std::vector<std::string> state(const LogicalTensor& /*tensor*/) const override {
    return {"moment1", "moment2"};
  }

  void apply(Device& device, const kernel::Update& update, std::span<const Tensor> moments,
             int64_t step) const override {
    device.run(kernel::AdamW{.update = update,
                             .first_moment = moments[0],
                             .second_moment = moments[1],
                             .beta1 = betas_[0],
                             .beta2 = betas_[1],
                             .epsilon = epsilon_,
                             .step = step});
  }

 private:
  std::vector<double> betas_{0.9, 0.999};
  float epsilon_ = 1e-8F;
};

}  // namespace

std::shared_ptr<UpdateRule> adamw() { return std::make_shared<AdamW>(); }

}  // namespace braid::rules
