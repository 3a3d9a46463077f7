#include "parallel/experts/experts.h"

#include "megatron_core/support/error.h"
#include "parallel/experts/dispatch.h"
#include "parallel/experts/token_parts.h"
#include "parallel/layers/regions.h"

namespace braid {
namespace {

// Completes one expert's layer, whose outputs are named from the expert on, to a stack of this rank's
// experts.
LinearShape for_own_experts(const LinearShape& one, const ExpertsShape& shape, const RankGroups& groups) {
  LinearShape stack{.inputs = one.inputs,
                    .bias = shape.bias,
                    .deviation = one.deviation,
                    .experts = even_part(shape.count(), groups.expert().size(), groups.expert().rank())};
  for (int64_t number = stack.experts.begin; number < stack.experts.end; ++number) {
    for (const Segment& output : one.outputs)
      stack.outputs.push_back(
          {fmt::format("{}.{}.{}", shape.name, number, output.name), output.rows, output.turns});
    stack.roles.insert(stack.roles.end(), one.roles.begin(), one.roles.end());
  }
  return stack;
}

LinearShape up_of(const ExpertsShape& shape) {
  LinearShape up{.outputs = {{"up_proj", shape.ffn_size}},
                 .inputs = shape.hidden_size(),
                 .deviation = shape.deviation,
                 .roles = {LinearRole::Up}};
  if (shape.activation == ActivationKind::ClampedPairs) {
    up.outputs = {{"gate_up_proj", 2 * shape.ffn_size, {1, 1}}};
  } else if (shape.gated) {
    up.outputs.insert(up.outputs.begin(), {"gate_proj", shape.ffn_size});
    up.roles.insert(up.roles.begin(), LinearRole::Gate);
  }
  return up;
}

LinearShape down_of(const ExpertsShape& shape) {
  return {.outputs = {{"down_proj", shape.hidden_size()}},
          .inputs = shape.ffn_size,
          .deviation = shape.output_deviation,
          .roles = {LinearRole::Down}};
}

}  // namespace

Experts::Experts(const ExpertsShape& shape, const RankGroups& groups)
    : shape_(shape),
      groups_(groups),
      router_(add_module<Router>(shape.router, groups)),
      up_(add_child<RegionLinear>(for_own_experts(up_of(shape), shape, groups), Split::Rows, groups)),
      down_(add_child<RegionLinear>(for_own_experts(down_of(shape), shape, groups), Split::Columns, groups)) {
}

Variable Experts::forward(Pass& pass, const Variable& input) {
  const Variable tokens = enter_region(pass, input, groups_);
  return leave_region(pass, mix(pass, tokens, tokens), groups_);
}

Variable Experts::forward(Pass& pass, const Variable& input, const Variable& router_input) const {
  const Variable tokens = enter_region(pass, input, groups_);
  return leave_region(pass, mix(pass, tokens, enter_region(pass, router_input, groups_)), groups_);
}

// A rank without tokens runs the same operations, on no rows. So all ranks start the gradients' sums at the
// same place among their other collectives, which NCCL needs.
Variable Experts::mix(Pass& pass, const Variable& tokens, const Variable& router_input) const {
  const auto [chosen, weights] = router_.route(pass, router_input);
  const TokenPart part(pass, groups_);
  const Variable own_tokens = part.take(tokens), own_weights = part.take(weights);
  const Dispatch dispatch(pass, chosen, part.rows(), shape_.count(), groups_);
  const auto run_experts = [&] {
    const Variable up = up_(pass, dispatch.send(own_tokens));
    return down_(pass, ops::activation(pass, up, shape_.activation, shape_.gated));
  };
  return part.put_back(dispatch.bring_back(pass.on_expert_rows(dispatch.rows(), run_experts), own_weights));
}

}  // namespace braid
