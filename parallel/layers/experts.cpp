#include "parallel/layers/experts.h"

#include "parallel/layers/regions.h"

namespace braid {

// A routing weight multiplies a rank's term of an expert's output, so the router gets only a term of its
// gradient. In exact mode that output is the whole sum.
Experts::Experts(const ExpertsShape& shape, const RankGroups& groups) : shape_(shape), groups_(groups) {
  const Share share = groups.tensor_share();
  if (!groups.is_exact() && groups.tensor().rank() > 0)  // the first rank's term has the router's own losses
    shape_.router.balance_coefficient = shape_.router.z_coefficient = 0;
  router_ = &add_parameter({.segments = {{shape.router_name + ".weight", shape.count}},
                            .columns = shape.hidden_size,
                            .partial_gradient = !groups.is_exact(),
                            .initializer = {.deviation = shape.deviation},
                            .in_region = true},
                           share);
  if (!shape.factors_name.empty()) {
    factors_ = &add_parameter({.segments = {{shape.factors_name, shape.count}},
                               .is_vector = true,
                               .partial_gradient = !groups.is_exact(),
                               .decayed = false,
                               .initializer = {.mean = 1}},
                              share);
  }
  for (int64_t number = 0; number < shape.count; ++number) {
    const std::string name = shape.name + "." + std::to_string(number);
    std::vector<Segment> wide{{name + ".up_proj.weight", shape.ffn_size}};
    if (shape.gated) wide.insert(wide.begin(), {name + ".gate_proj.weight", shape.ffn_size});
    experts_.push_back({&add_parameter({.segments = wide,
                                        .columns = shape.hidden_size,
                                        .split = Split::Rows,
                                        .initializer = {.deviation = shape.deviation}},
                                       share),
                        &add_parameter({.segments = {{name + ".down_proj.weight", shape.hidden_size}},
                                        .columns = shape.ffn_size,
                                        .split = Split::Columns,
                                        .initializer = {.deviation = shape.output_deviation}},
                                       share)});
  }
}

Variable Experts::forward(Pass& pass, const Variable& input) {
  const Variable tokens = enter_region(pass, input, groups_);
  return leave_region(pass, mix(pass, tokens, tokens), groups_);
}

Variable Experts::forward(Pass& pass, const Variable& input, const Variable& router_input) const {
  const Variable tokens = enter_region(pass, input, groups_);
  return leave_region(pass, mix(pass, tokens, enter_region(pass, router_input, groups_)), groups_);
}

// Copies of the tokens are sorted by expert, so that each expert multiplies all of its own at once.
Variable Experts::mix(Pass& pass, const Variable& tokens, const Variable& router_input) const {
  const Variable logits = ops::linear(pass, router_input, {.weight = router_, .fp32_output = true});
  auto [chosen, weights] = ops::route(pass, logits, shape_.router);
  if (factors_ != nullptr)
    weights = ops::scale_columns(pass, weights, {{.vector = factors_, .is_rounded = true}});

  std::vector<std::vector<int32_t>> rows_of(shape_.count);
  for (int64_t i = 0; i < std::ssize(chosen); ++i)
    rows_of[chosen[i]].push_back(static_cast<int32_t>(i / shape_.router.chosen));
  std::vector<int32_t> sorted_rows, weight_places;
  std::vector<int64_t> busy, counts;
  for (int64_t expert = 0; expert < shape_.count; ++expert) {
    if (rows_of[expert].empty()) continue;
    busy.push_back(expert);
    counts.push_back(std::ssize(rows_of[expert]));
    for (const int32_t row : rows_of[expert]) {
      sorted_rows.push_back(row);
      weight_places.push_back(static_cast<int32_t>(row * shape_.count + expert));
    }
  }

  const Tensor rows = pass.device().upload(sorted_rows);
  std::vector<Variable> parts = ops::split_rows(pass, ops::take_rows(pass, tokens, rows), counts);
  for (size_t i = 0; i < parts.size(); ++i) {
    const Expert& expert = experts_[busy[i]];
    const auto part = std::make_shared<const MicroBatch>(pass.host_batch().coordinates_of(rows_of[busy[i]]));
    const Variable wide = ops::linear(pass, parts[i], {.weight = expert.gate_and_up, .part = part});
    parts[i] = ops::linear(pass, ops::activation(pass, wide, shape_.activation, shape_.gated),
                           {.weight = expert.down, .part = part});
  }
  const Variable sorted_weights = ops::take_rows(pass, ops::reshape(pass, weights, weights.value.size()),
                                                 pass.device().upload(weight_places));
  const Variable weighted = ops::scale_rows(pass, ops::join_rows(pass, parts), sorted_weights);
  return ops::sum_rows_by_index(pass, weighted, rows, tokens.value.rows());
}

}  // namespace braid
