#include "megatron_core/autograd/expert_rows.h"
#include "megatron_core/autograd/ops.h"

namespace braid::ops {

Variable add(Pass& pass, const Variable& a, const Variable& b) {
  const Tensor sum = pass.device().empty_like(a.value);
  pass.run(kernel::Add{.a = a.value, .b = b.value, .out = sum});
  return as_sum(pass, sum, a, b);
}

Variable as_sum(Pass& pass, const Tensor& sum, const Variable& a, const Variable& b) {
  return pass.result(sum, {a.gradient, b.gradient}, {},
                     [&pass, first = a.gradient, second = b.gradient](const Tensor& gradient) {
                       first.add(pass.device(), gradient);
                       second.add(pass.device(), gradient);
                     });
}

Variable multiply(Pass& pass, const Variable& a, const Variable& b) {
  const auto product = [&pass](const Tensor& first, const Tensor& second) {
    Tensor out = pass.device().empty_like(first);
    pass.run(kernel::Multiply{.a = first, .b = second, .out = out});
    return out;
  };
  return pass.result(
      product(a.value, b.value), {a.gradient, b.gradient}, {},
      [&pass, product, first = a.gradient, second = b.gradient, saved_a = b.gradient ? a.save() : nullptr,
       saved_b = a.gradient ? b.save() : nullptr](const Tensor& gradient) {
        if (first) first.add(pass.device(), product(gradient, saved_b()));
        if (second) second.add(pass.device(), product(gradient, saved_a()));
      });
}

Variable scale(Pass& pass, const Variable& input, float factor) {
  if (factor == 1) return input;
  const auto scaled = [&pass, factor](const Tensor& in) {
    Tensor out = pass.device().empty_like(in);
    pass.run(kernel::Copy{.in = in, .out = out, .scale = factor});
    return out;
  };
  return pass.result(scaled(input.value), {input.gradient}, {},
                     [&pass, scaled, in_gradient = input.gradient](const Tensor& gradient) {
                       in_gradient.add(pass.device(), scaled(gradient));
                     });
}

Variable scale_by(Pass& pass, const Variable& input, Parameter& factor) {
  require(!is_trainable(&factor) && factor.size() == 1, "{} is not one frozen number", factor.name());
  const Tensor copies = pass.empty(input.value.columns(), 1);
  pass.run(kernel::GatherRows{.table = *pass.weight(&factor),
                              .indices = pass.device().upload(std::vector<int32_t>(copies.rows())),
                              .out = copies});
  return multiply(pass, input, {as_row(copies)});
}

Variable activation(Pass& pass, const Variable& input, ActivationKind kind, bool gated) {
  const auto compute = [&pass, in = input.value, kind, gated] {
    Tensor out = pass.empty(in.rows(), in.columns() / (gated ? 2 : 1));
    pass.run(kernel::Activation{.kind = kind, .in = in, .out = out});
    return out;
  };
  Variable output =
      pass.result(compute(), {input.gradient}, {}, [&pass, input, kind](const Tensor& gradient) {
        const Tensor in_gradient = pass.device().empty_like(input.value);
        pass.run(kernel::ActivationBackward{
            .kind = kind, .in = input.value, .out_gradient = gradient, .in_gradient = in_gradient});
        input.gradient.add(pass.device(), in_gradient);
      });
  if (pass.options().selective_recompute) output.rebuild = compute;
  return output;
}

kernel::DropoutMask dropout_mask(const Pass& pass, std::string_view site, float probability, int64_t first) {
  return {.probability = pass.options().training ? probability : 0,
          .key = pass.options().dropout_key.derive(site),
          .coordinates = pass.expert_rows() ? pass.expert_rows()->coordinates() : pass.batch().coordinates,
          .first = first};
}

Variable dropout(Pass& pass, const Variable& input, const kernel::DropoutMask& mask, const Parameter* stack) {
  if (mask.probability == 0) return input;
  Tensor keys;
  if (const ExpertRows* rows = pass.expert_rows().get(); rows != nullptr && stack != nullptr) {
    std::vector<int32_t> halves;
    for (const Segment& site : stack->spec().segments) {
      const uint64_t bits = pass.options().dropout_key.derive(site.name).bits;
      halves.insert(halves.end(), {static_cast<int32_t>(bits), static_cast<int32_t>(bits >> 32)});
    }
    keys = rows->spread(pass.device(), pass.device().upload(halves, 2));
  }
  const auto apply = [&pass, mask, keys](const Tensor& in) {
    Tensor out = pass.device().empty_like(in);
    pass.run(kernel::Dropout{.in = in, .out = out, .mask = mask, .keys = keys});
    return out;
  };
  Variable output = pass.result(apply(input.value), {input.gradient}, {},
                                [&pass, apply, in_gradient = input.gradient](const Tensor& gradient) {
                                  in_gradient.add(pass.device(), apply(gradient));
                                });
  if (input.rebuild) output.rebuild = [apply, in = input.rebuild] { return apply(in()); };
  return output;
}

}  // namespace braid::ops
