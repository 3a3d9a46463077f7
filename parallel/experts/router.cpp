#include "parallel/experts/router.h"

namespace braid {

// Outside exact mode the tensor ranks' gradients are summed, and only the first rank's has the router's own
// losses.
Router::Router(const RouterShape& shape, const RankGroups& groups)
    : options_(shape.options), logits_(add_child<RegionLinear>(shape.logits, Split::None, groups)) {
  if (!groups.is_exact() && groups.tensor().rank() > 0) options_.coefficients = {};
  const auto for_each_expert = [&](const std::string& name) {
    return ParameterSpec{
        .segments = {{name, shape.logits.outputs.front().rows}}, .is_vector = true, .decayed = false};
  };
  if (!shape.bias_name.empty()) {
    ParameterSpec bias = for_each_expert(shape.bias_name);
    bias.stays_fp32 = true;
    bias.sign_step = shape.bias_step;  // even at 0 the bias is in checkpoints, so a resumed run may move it
    options_.bias = &add_parameter(bias, groups.tensor_share());
  }
  if (!shape.factors_name.empty()) {
    ParameterSpec factors = for_each_expert(shape.factors_name);
    factors.partial_gradient = !groups.is_exact();
    factors.initializer.mean = 1;
    factors_ = &add_parameter(factors, groups.tensor_share());
  }
}

ops::Routing Router::route(Pass& pass, const Variable& tokens) const {
  ops::Routing routing = ops::route(pass, logits_(pass, tokens), options_);
  if (factors_ != nullptr)
    routing.weights = ops::scale_columns(pass, routing.weights, {{.vector = factors_, .is_rounded = true}});
  return routing;
}

}  // namespace braid
