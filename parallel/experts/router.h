// A router: a linear layer whose outputs choose each token's experts. It runs inside a tensor-parallel
// region, where every tensor rank routes all tokens alike.
#pragma once

#include "megatron_core/autograd/routing/route.h"
#include "parallel/layers/linear.h"

namespace braid {

struct RouterShape {
  LinearShape logits;
  ops::RouterOptions options;  // without its bias
  std::string bias_name;       // if not empty, the choice has a bias
  float bias_step = 0;         // how far each step moves that bias towards an even load
  std::string factors_name;    // if not empty, a trained factor on each expert's weight
};

class Router final : public Module {
 public:
  Router(const RouterShape& shape, const RankGroups& groups);

  ops::Routing route(Pass& pass, const Variable& tokens) const;
  // Only the weights.
  Variable forward(Pass& pass, const Variable& input) override { return route(pass, input).weights; }

  const ops::RouterOptions& options() const { return options_; }

 private:
  ops::RouterOptions options_;
  Child& logits_;
  Parameter* factors_ = nullptr;
};

}  // namespace braid
