#include "megatron_core/autograd/ops.h"

namespace braid::ops {
namespace {

Tensor copy_of(Pass& pass, const Tensor& block) {
  Tensor copy = pass.device().empty_like(block);
  pass.run(kernel::Copy{.in = block, .out = copy});
  return copy;
}

Tensor reshaped(Pass& pass, const Tensor& in, int64_t rows) {
  return pass.device().contiguous(in).reshape(rows, in.size() / rows);
}

Tensor picked(Pass& pass, const Tensor& in, int64_t width, const std::vector<int32_t>& sources) {
  Tensor out = pass.device().empty(in.dtype(), in.rows(), width * std::ssize(sources));
  pass.run(kernel::GatherBlocks{.in = in, .sources = pass.device().upload(sources), .out = out});
  return out;
}

int64_t extent_of(const Tensor& tensor, Split axis) {
  return axis == Split::Rows ? tensor.rows() : tensor.columns();
}
Tensor part_of(const Tensor& tensor, Split axis, Range part) {
  return axis == Split::Rows ? tensor.slice_rows(part) : tensor.slice_columns(part);
}

std::vector<Variable> split_along(Pass& pass, const Variable& input, const std::vector<int64_t>& sizes,
                                  Split axis) {
  const bool is_wanted = pass.recording() && input.gradient;
  std::vector<Variable> parts;
  std::vector<std::pair<Range, Gradient>> gradients;
  Range next;
  for (const int64_t size : sizes) {
    next = {next.end, next.end + size};
    parts.push_back({part_of(input.value, axis, next), is_wanted ? Gradient::wanted() : Gradient()});
    gradients.emplace_back(next, parts.back().gradient);
  }
  require(next.end == extent_of(input.value, axis), "parts of {} do not make up {}", next.end,
          input.value.describe());
  if (!is_wanted) return parts;
  pass.tape().record({}, [&pass, gradients, axis, rows = input.value.rows(), columns = input.value.columns(),
                          in_gradient = input.gradient] {
    const Tensor whole = pass.empty(rows, columns);
    for (const auto& [place, gradient] : gradients) {
      const Tensor part = gradient.take(), to = part_of(whole, axis, place);
      if (part) {
        pass.run(kernel::Copy{.in = part, .out = to});
      } else {
        pass.run(kernel::Fill{.out = to});
      }
    }
    in_gradient.add(pass.device(), whole);
  });
  return parts;
}

Variable join_along(Pass& pass, const std::vector<Variable>& parts, Split axis) {
  std::vector<std::pair<Range, Gradient>> gradients;
  Gradient any;
  Range next;
  for (const Variable& part : parts) {
    next = {next.end, next.end + extent_of(part.value, axis)};
    gradients.emplace_back(next, part.gradient);
    if (part.gradient) any = part.gradient;
  }
  const Tensor& first = parts.front().value;
  const Tensor out =
      axis == Split::Rows ? pass.empty(next.end, first.columns()) : pass.empty(first.rows(), next.end);
  for (size_t i = 0; i < parts.size(); ++i)
    pass.run(kernel::Copy{.in = parts[i].value, .out = part_of(out, axis, gradients[i].first)});
  return pass.result(out, {any}, {}, [&pass, gradients, axis](const Tensor& whole) {
    for (const auto& [place, gradient] : gradients) {
      const Tensor part = part_of(whole, axis, place);
      if (gradient) gradient.add(pass.device(), pass.device().contiguous(part));
    }
  });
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
  return split_along(pass, input, widths, Split::Columns);
}
std::vector<Variable> split_rows(Pass& pass, const Variable& input, const std::vector<int64_t>& heights) {
  return split_along(pass, input, heights, Split::Rows);
}
Variable join_columns(Pass& pass, const std::vector<Variable>& parts) {
  return join_along(pass, parts, Split::Columns);
}
Variable join_rows(Pass& pass, const std::vector<Variable>& parts) {
  return join_along(pass, parts, Split::Rows);
}

Variable pick_blocks(Pass& pass, const Variable& input, int64_t width, const std::vector<int32_t>& sources) {
  std::vector<int32_t> inverse(input.value.columns() / width, -1);
  for (int32_t block = 0; block < std::ssize(sources); ++block) {
    if (sources[block] >= 0) inverse.at(sources[block]) = block;
  }
  return pass.result(picked(pass, input.value, width, sources), {input.gradient}, {},
                     [&pass, width, inverse, in_gradient = input.gradient](const Tensor& gradient) {
                       in_gradient.add(pass.device(), picked(pass, gradient, width, inverse));
                     });
}

Variable swap_blocks(Pass& pass, const Variable& input, int64_t outer, int64_t inner) {
  std::vector<int32_t> sources(outer * inner);
  for (int64_t block = 0; block < outer * inner; ++block)
    sources[block] = static_cast<int32_t>(block % outer * inner + block / outer);
  return pick_blocks(pass, input, input.value.columns() / (outer * inner), sources);
}

Variable reshape(Pass& pass, const Variable& input, int64_t rows) {
  return pass.result(
      reshaped(pass, input.value, rows), {input.gradient}, {},
      [&pass, before = input.value.rows(), in_gradient = input.gradient](const Tensor& gradient) {
        in_gradient.add(pass.device(), reshaped(pass, gradient, before));
      });
}

}  // namespace braid::ops
