#include "models/peft/methods/low_rank.h"

#include <algorithm>

#include "megatron_core/support/lists.h"

namespace braid::peft {
namespace {

// `tensor_of` gives the factor's matrix for one expert's target.
ParameterSpec factor_spec(const LayerTarget& target, LowRankInit::Kind init, const auto& tensor_of,
                          const std::vector<int64_t>& turns = {}) {
  const LogicalTensor first = tensor_of(*target.front());
  const auto segment_of = [&](const LoraTarget* one) {
    return Segment{tensor_of(*one).name, first.rows, turns};
  };
  return {.segments = transformed(target, segment_of),
          .columns = first.columns,
          .initializer = {.deviation = LowRankInit::deviation(init, first.rows, first.columns)},
          .is_linear_map = true};
}

ParameterSpec spec_of_a(const LoraSpec& lora, const LayerTarget& target) {
  return factor_spec(target, lora.init.down, [](const LoraTarget& one) { return one.a(); });
}

}  // namespace

LowRank::LowRank(const LoraSpec& lora, const LayerTarget& target, const LinearShard& layer,
                 const RankGroups& groups)
    : scale_(lora.scale(*target.front())),
      dropout_(lora.dropout),
      layer_(layer),
      groups_(groups),
      a_(add_parameter(layer.along_inputs(spec_of_a(lora, target)), layer.share(groups))) {
  const Projections& projections = target.front()->projections;
  for (size_t i = 0; i < projections.size(); ++i) {
    const std::string& name = projections[i].name;
    const ParameterSpec spec = factor_spec(
        target, lora.init.up, [&](const LoraTarget& one) { return one.b(one.projections[i]); },
        std::ranges::find(layer.shape().outputs, name, &Segment::name)->turns);
    Parameter& b = add_parameter(layer.along_outputs(spec), layer.share(groups));
    outputs_.push_back({&b, Range{0, b.pieces().front().rows.size()}.shifted(layer.first_column_of(name))});
  }
}

Variable LowRank::forward(Pass& pass, const Variable& input) {
  kernel::DropoutMask mask = ops::dropout_mask(pass, a_.name(), dropout_, a_.pieces().front().columns.begin);
  if (layer_.is_whole())
    mask.coordinates = mask.coordinates.slice_rows(groups_.resident_rows(mask.coordinates.rows()));
  return ops::dropout(pass, input, mask, &a_);
}

Variable LowRank::add_to(Pass& pass, Variable output, const Variable& dropped) const {
  const Variable thin = ops::linear(pass, dropped, {&a_});
  for (const Output& part : outputs_)
    output = ops::add_linear(pass, output, part.columns.begin, thin, *part.b, scale_);
  return output;
}

}  // namespace braid::peft
