#include "models/peft/methods/dora.h"

#include "megatron_core/autograd/expert_rows.h"
#include "megatron_core/support/lists.h"

namespace braid::peft {
namespace {

// Runs the product for each of `count` equal runs of its rows, with that run's matrix of a stacked `b`.
void multiply_each(Pass& pass, kernel::Gemm product, int64_t count) {
  if (count == 1) return pass.run(product);
  std::vector<int32_t> offsets(count + 1);
  for (int64_t i = 0; i <= count; ++i) offsets[i] = static_cast<int32_t>(product.a.rows() / count * i);
  product.b = as_stack(product.b, count, {0, product.a.columns()});
  pass.run(kernel::GroupedGemm{.product = product, .offsets = pass.device().upload(offsets)});
}

}  // namespace

DoraLayer::DoraLayer(std::unique_ptr<Module> inner, const LinearShard& layer, const LoraSpec& lora,
                     const std::vector<LayerTarget>& targets, const RankGroups& groups)
    : Wrapper(std::move(inner)), layer_(layer), groups_(groups) {
  for (const LayerTarget& target : targets) {
    terms_.push_back(&add_module<LowRank>(lora, target, layer, groups));
    const std::vector<LowRank::Output>& outputs = terms_.back()->outputs();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto segment_of = [&](const LoraTarget* one) {
        return Segment{LoraTarget::magnitude(one->projections[i]).name, one->projections[i].outputs};
      };
      const ParameterSpec spec{
          .segments = transformed(target, segment_of), .is_vector = true, .initializer = {.mean = 1}};
      magnitudes_[&outputs[i]] = &add_parameter(layer.along_outputs(spec), layer.share(groups));
    }
  }
}

// With g = magnitude / norm and x' the input after dropout, peft computes
//   g (W x' + scale B A x') - W (x' - x) + bias,
// so that dropout touches only what the adapter changes.
Variable DoraLayer::forward(Pass& pass, const Variable& input) {
  ops::LinearWeights unbiased = layer_.weights();
  unbiased.bias = nullptr;
  Variable output = ops::linear(pass, input, unbiased);

  std::vector<ops::ColumnFactors> factors;
  std::vector<std::pair<int64_t, Variable>> differences;  // W (x' - x), by first column
  for (LowRank* term : terms_) {
    const Variable dropped = term->forward(pass, input);
    for (const LowRank::Output& part : term->outputs()) {
      const int64_t first = part.columns.begin;
      factors.push_back({magnitudes_.at(&part), first, kept_inverse_norms(pass, *term, part)});
      if (!term->drops(pass)) continue;
      unbiased.rows = part.columns;
      const Variable plain = ops::slice(pass, output, {0, output.value.rows()}, part.columns);
      differences.emplace_back(first,
                               ops::add_to_columns(pass, ops::linear(pass, dropped, unbiased), 0, plain, -1));
      output = ops::add_to_columns(pass, output, first, differences.back().second, 1);
    }
    output = term->add_to(pass, output, dropped);
  }
  output = ops::scale_columns(pass, output, factors);
  for (const auto& [first, difference] : differences)
    output = ops::add_to_columns(pass, output, first, difference, -1);
  return ops::add_bias(pass, output, layer_.weights());
}

Tensor DoraLayer::kept_inverse_norms(Pass& pass, const LowRank& term, const LowRank::Output& output) {
  const std::array now{layer_.weights().weight->kept_forms(), term.a().kept_forms(), output.b->kept_forms()};
  if (!pass.options().is_generating() || !now[0] || !now[1] || !now[2])
    return inverse_norms(pass, term, output);
  KeptNorms& kept = kept_[&output];
  if (kept.of_matrices != now) kept = {now, inverse_norms(pass, term, output)};
  return kept.norms;
}

// 1 / norm for each of this rank's rows of W + scale * B A. The backward pass treats the norms as constants.
Tensor DoraLayer::inverse_norms(Pass& pass, const LowRank& term, const LowRank::Output& output) const {
  Device& device = pass.device();
  const int64_t count = layer_.shape().stacked();
  const Tensor merged = device.empty(DType::Float32, output.b->rows(), term.a().columns());
  const Tensor scaled_b = pass.empty(output.b->rows(), output.b->columns());
  {
    const WeightLease base = pass.weight(layer_.weights().weight);
    pass.run(count == 1 ? kernel::Copy{base->slice_rows(output.columns), merged}
                        : kernel::Copy{as_stack(*base, count, output.columns),
                                       as_stack(merged, count, {0, output.columns.size()})});
  }
  pass.run(kernel::Copy{.in = *pass.weight(output.b), .out = scaled_b, .scale = term.scale()});
  multiply_each(pass, {.a = scaled_b, .b = *pass.weight(&term.a()), .out = merged, .accumulate = true},
                count);

  Tensor norms = layer_.row_squares(pass, merged, groups_);
  pass.run(kernel::InverseRoot{norms});
  return norms;
}

}  // namespace braid::peft
