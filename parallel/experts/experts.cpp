#include "parallel/experts/experts.h"

#include <algorithm>

#include "parallel/experts/dispatch.h"
#include "parallel/layers/regions.h"

namespace braid {
namespace {

class Expert final : public Module {
 public:
  Expert(const ExpertsShape& shape, int64_t number, const RankGroups& groups) : shape_(shape) {
    const std::string name = shape.name + "." + std::to_string(number);
    LinearShape up{{{name + ".up_proj", shape.ffn_size}},
                   shape.hidden_size(),
                   shape.bias,
                   shape.deviation,
                   {LinearRole::Up},
                   number};
    if (shape.activation == ActivationKind::ClampedPairs) {
      up.outputs = {{name + ".gate_up_proj", 2 * shape.ffn_size, {1, 1}}};
    } else if (shape.gated) {
      up.outputs.insert(up.outputs.begin(), {name + ".gate_proj", shape.ffn_size});
      up.roles.insert(up.roles.begin(), LinearRole::Gate);
    }
    const LinearShape down{{{name + ".down_proj", shape.hidden_size()}},
                           shape.ffn_size,
                           shape.bias,
                           shape.output_deviation,
                           {LinearRole::Down},
                           number};
    up_ = &add_child<RegionLinear>(up, Split::Rows, groups);
    down_ = &add_child<RegionLinear>(down, Split::Columns, groups);
  }

  Variable forward(Pass& pass, const Variable& input) override {
    return (*down_)(pass, ops::activation(pass, (*up_)(pass, input), shape_.activation, shape_.gated));
  }

 private:
  const ExpertsShape& shape_;
  Child *up_, *down_;
};

}  // namespace

Experts::Experts(const ExpertsShape& shape, const RankGroups& groups)
    : shape_(shape), groups_(groups), router_(add_module<Router>(shape.router, groups)) {
  const Range own = even_part(shape.count(), groups.expert().size(), groups.expert().rank());
  for (int64_t number = own.begin; number < own.end; ++number)
    own_.push_back(&add_module<Expert>(shape_, number, groups));
}

Variable Experts::forward(Pass& pass, const Variable& input) {
  const Variable tokens = enter_region(pass, input, groups_);
  return leave_region(pass, mix(pass, tokens, tokens), groups_);
}

Variable Experts::forward(Pass& pass, const Variable& input, const Variable& router_input) const {
  const Variable tokens = enter_region(pass, input, groups_);
  return leave_region(pass, mix(pass, tokens, enter_region(pass, router_input, groups_)), groups_);
}

Variable Experts::mix(Pass& pass, const Variable& tokens, const Variable& router_input) const {
  Parameters trained;
  for (Module* expert : own_)
    std::ranges::copy_if(expert->parameters(), std::back_inserter(trained), is_trainable);
  // An expert without tokens has its gradient complete as late as the others. All ranks then start the
  // gradients' sums at the same place among their other collectives, which NCCL needs.
  if (pass.recording())
    pass.tape().record(trained, [&pass, trained] { pass.tape().hand_over(trained, [] {}); });

  const auto [chosen, weights] = router_.route(pass, router_input);
  const Dispatch dispatch(pass, chosen, shape_.router.options.rule.chosen, shape_.count(), groups_.expert());
  std::vector<Variable> parts = dispatch.send(tokens);
  for (size_t i = 0; i < parts.size(); ++i) {
    const Dispatch::Load& load = dispatch.loads()[i];
    parts[i] = pass.on_other_rows(load.rows, [&] { return own_[load.expert]->forward(pass, parts[i]); });
  }
  return dispatch.bring_back(parts, shape_.hidden_size(), weights, tokens.gradient || !trained.empty());
}

}  // namespace braid
