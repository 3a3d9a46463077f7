#include "megatron_core/autograd/ops.h"

namespace braid::ops {
namespace {

Tensor copy_of(Pass& pass, const Tensor& block) {
  Tensor copy = pass.device().empty_like(block);
  pass.run(kernel::Copy{.in = block, .out = copy});
  return copy;
}

}  // namespace

Variable slice(Pass& pass, const Variable& input, Range rows, Range columns) {
  const auto backward = [&pass, rows, columns, height = input.value.rows(), width = input.value.columns(),
                         in_gradient = input.gradient](const Tensor& gradient) {
    const Tensor whole = pass.device().zeros(gradient.dtype(), height, width);
    pass.run(kernel::Copy{.in = gradient, .out = whole.slice_rows(rows).slice_columns(columns)});
    in_gradient.add(pass.device(), whole);
  };
  return pass.result(copy_of(pass, input.value.slice_rows(rows).slice_columns(columns)), {input.gradient}, {},
                     backward);
}

Variable assemble(Pass& pass, const std::vector<Variable>& blocks, int64_t blocks_per_row) {
  const int64_t block_rows = std::ssize(blocks) / blocks_per_row;
  const auto place = [=](const Tensor& whole, int64_t index) {
    return whole.slice_rows(even_part(whole.rows(), block_rows, index / blocks_per_row))
        .slice_columns(even_part(whole.columns(), blocks_per_row, index % blocks_per_row));
  };
  const Tensor& first = blocks.front().value;
  const Tensor out = pass.empty(first.rows() * block_rows, first.columns() * blocks_per_row);
  std::vector<Gradient> gradients;
  Gradient any;
  for (const Variable& block : blocks) {
    pass.run(kernel::Copy{.in = block.value, .out = place(out, std::ssize(gradients))});
    gradients.push_back(block.gradient);
    if (block.gradient) any = block.gradient;
  }
  return pass.result(out, {any}, {}, [&pass, place, gradients](const Tensor& gradient) {
    for (int64_t index = 0; index < std::ssize(gradients); ++index) {
      if (gradients[index]) gradients[index].add(pass.device(), copy_of(pass, place(gradient, index)));
    }
  });
}

Variable take_rows(Pass& pass, const Variable& input, const Tensor& indices) {
  const Tensor out = pass.empty(indices.size(), input.value.columns());
  pass.run(kernel::GatherRows{.table = input.value, .indices = indices, .out = out});
  const auto backward = [&pass, indices, rows = input.value.rows(),
                         in_gradient = input.gradient](const Tensor& gradient) {
    const Tensor sum = pass.device().zeros(DType::Float32, rows, gradient.columns());
    pass.run(kernel::ScatterRows{.rows = gradient, .indices = indices, .table = sum});
    in_gradient.add(pass.device(), pass.device().cast(sum, gradient.dtype()));
  };
  return pass.result(out, {input.gradient}, {}, backward);
}

}  // namespace braid::ops
