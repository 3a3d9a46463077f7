#include "megatron_core/autograd/ops.h"

namespace braid::ops {
namespace {

Tensor copy_of(Pass& pass, const Tensor& block) {
  Tensor copy = pass.device().empty_like(block);
  pass.run(kernel::Copy{.in = block, .out = copy});
  return copy;
}

Tensor reshaped(Pass& pass, const Tensor& in, int64_t rows) {
  return (in.contiguous() ? in : copy_of(pass, in)).reshape(rows, in.size() / rows);
}

Tensor swapped(Pass& pass, const Tensor& in, int64_t outer, int64_t inner) {
  std::vector<int32_t> sources;
  for (int64_t block = 0; block < outer * inner; ++block)
    sources.push_back(static_cast<int32_t>(block % outer * inner + block / outer));
  Tensor out = pass.device().empty_like(in);
  pass.run(kernel::GatherBlocks{.in = in, .sources = pass.device().upload(sources), .out = out});
  return out;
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

std::vector<Variable> split_columns(Pass& pass, const Variable& input, const std::vector<int64_t>& widths) {
  const bool is_wanted = pass.recording() && input.gradient;
  std::vector<Variable> parts;
  std::vector<std::pair<Range, Gradient>> gradients;
  Range columns;
  for (const int64_t width : widths) {
    columns = {columns.end, columns.end + width};
    parts.push_back({input.value.slice_columns(columns), is_wanted ? Gradient::wanted() : Gradient()});
    gradients.emplace_back(columns, parts.back().gradient);
  }
  require(columns.end == input.value.columns(), "{} columns do not make up {}", columns.end,
          input.value.describe());
  if (!is_wanted) return parts;
  pass.tape().record({}, [&pass, gradients, rows = input.value.rows(), in_gradient = input.gradient] {
    const Tensor whole = pass.empty(rows, gradients.back().first.end);
    for (const auto& [place, gradient] : gradients) {
      const Tensor part = gradient.take();
      part ? pass.run(kernel::Copy{.in = part, .out = whole.slice_columns(place)})
           : pass.run(kernel::Fill{.out = whole.slice_columns(place)});
    }
    in_gradient.add(pass.device(), whole);
  });
  return parts;
}

Variable join_columns(Pass& pass, const std::vector<Variable>& parts) {
  std::vector<std::pair<Range, Gradient>> gradients;
  Gradient any;
  Range columns;
  for (const Variable& part : parts) {
    columns = {columns.end, columns.end + part.value.columns()};
    gradients.emplace_back(columns, part.gradient);
    if (part.gradient) any = part.gradient;
  }
  const Tensor out = pass.empty(parts.front().value.rows(), columns.end);
  for (size_t i = 0; i < parts.size(); ++i)
    pass.run(kernel::Copy{.in = parts[i].value, .out = out.slice_columns(gradients[i].first)});
  return pass.result(out, {any}, {}, [&pass, gradients](const Tensor& whole) {
    for (const auto& [place, gradient] : gradients) {
      if (gradient) gradient.add(pass.device(), copy_of(pass, whole.slice_columns(place)));
    }
  });
}

Variable swap_blocks(Pass& pass, const Variable& input, int64_t outer, int64_t inner) {
  return pass.result(swapped(pass, input.value, outer, inner), {input.gradient}, {},
                     [&pass, outer, inner, in_gradient = input.gradient](const Tensor& gradient) {
                       // NOLINTNEXTLINE(readability-suspicious-call-argument): this undoes the swap
                       in_gradient.add(pass.device(), swapped(pass, gradient, inner, outer));
                     });
}

Variable reshape(Pass& pass, const Variable& input, int64_t rows) {
  return pass.result(
      reshaped(pass, input.value, rows), {input.gradient}, {},
      [&pass, before = input.value.rows(), in_gradient = input.gradient](const Tensor& gradient) {
        in_gradient.add(pass.device(), reshaped(pass, gradient, before));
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
