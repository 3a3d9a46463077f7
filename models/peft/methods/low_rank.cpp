#include "models/peft/methods/low_rank.h"

#include <algorithm>

namespace braid::peft {
namespace {

ParameterSpec factor_spec(const LogicalTensor& tensor, LowRankInit::Kind init) {
  return {.segments = {{tensor.name, tensor.rows}},
          .columns = tensor.columns,
          .initializer = {.deviation = LowRankInit::deviation(init, tensor.rows, tensor.columns)},
          .is_linear_map = true};
}

}  // namespace

LowRank::LowRank(const LoraSpec& lora, const LoraTarget& target, const LinearShard& layer,
                 const RankGroups& groups)
    : scale_(lora.scale(target)),
      dropout_(lora.dropout),
      layer_(layer),
      groups_(groups),
      a_(add_parameter(layer.along_inputs(factor_spec(target.a(), lora.init.down)), groups.tensor_share())) {
  for (const Projection& projection : target.projections) {
    ParameterSpec spec = layer.along_outputs(factor_spec(target.b(projection), lora.init.up));
    spec.segments.front().turns =
        std::ranges::find(layer.shape().outputs, projection.name, &Segment::name)->turns;
    Parameter& b = add_parameter(std::move(spec), groups.tensor_share());
    outputs_.push_back({projection, &b, Range{0, b.rows()}.shifted(layer.first_column_of(projection.name))});
  }
}

Variable LowRank::forward(Pass& pass, const Variable& input) {
  kernel::DropoutMask mask = ops::dropout_mask(pass, a_.name(), dropout_, a_.pieces().front().columns.begin);
  if (layer_.is_whole())
    mask.coordinates = mask.coordinates.slice_rows(groups_.resident_rows(mask.coordinates.rows()));
  return ops::dropout(pass, input, mask);
}

Variable LowRank::add_to(Pass& pass, Variable output, const Variable& dropped) const {
  const Variable thin = ops::linear(pass, dropped, {&a_});
  for (const Output& part : outputs_)
    output = ops::add_linear(pass, output, part.columns.begin, thin, *part.b, scale_);
  return output;
}

}  // namespace braid::peft
