// A router and its experts, which are MLPs without biases. Every tensor rank routes all tokens alike, and
// holds its share of each expert's features. No token is ever dropped.
#pragma once

#include "megatron_core/autograd/ops.h"
#include "megatron_core/module/module.h"
#include "parallel/rank_context.h"

namespace braid {

struct ExpertsShape {
  std::string name;  // of the experts, before each one's number
  std::string router_name;
  std::string factors_name;  // if not empty, a trained factor on each expert's weight
  int64_t count = 0;
  ops::RouterOptions router;
  int64_t hidden_size = 0;
  int64_t ffn_size = 0;
  ActivationKind activation = ActivationKind::Silu;
  bool gated = true;
  float deviation = 0;
  float output_deviation = 0;
};

class Experts final : public Module {
 public:
  Experts(const ExpertsShape& shape, const RankGroups& groups);

  Variable forward(Pass& pass, const Variable& input) override;
  // The router reads `router_input` in place of `input`.
  Variable forward(Pass& pass, const Variable& input, const Variable& router_input) const;

 private:
  struct Expert {
    Parameter *gate_and_up, *down;
  };

  // Both inputs and the result are inside the tensor-parallel region.
  Variable mix(Pass& pass, const Variable& tokens, const Variable& router_input) const;

  ExpertsShape shape_;
  const RankGroups& groups_;
  Parameter* router_;
  Parameter* factors_ = nullptr;
  std::vector<Expert> experts_;
};

}  // namespace braid
