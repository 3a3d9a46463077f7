// SGD with optional momentum, as PyTorch has it.
#include "distopt/update_rule.h"

namespace braid::rules {
namespace {

class Sgd final : public UpdateRule {
 public:
  Sgd() : UpdateRule("SGD", {{"sgd"}}) {}

  void declare(const config::Section& optim) override {
    optim.key("momentum", momentum_, "SGD's momentum.").at_least(0).below(1);
  }

  std::vector<std::string> state(const LogicalTensor& /*tensor*/) const override {
    if (momentum_ == 0) return {};
    return {"moment1"};
  }

  void apply(Device& device, const kernel::Update& update, std::span<const Tensor> moments,
             int64_t /*step*/) const override {
    device.run(kernel::Sgd{
        .update = update, .velocity = moments.empty() ? Tensor() : moments[0], .momentum = momentum_});
  }

 private:
  float momentum_ = 0;
};

}  // namespace

std::shared_ptr<UpdateRule> sgd() { return std::make_shared<Sgd>(); }

}  // namespace braid::rules
