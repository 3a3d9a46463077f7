#include "parallel/experts/expert_runs.h"

#include "megatron_core/autograd/expert_rows.h"

namespace braid {
namespace {

// The entries of these experts, in a list that has `each` for every expert.
template <class T>
std::vector<T> entries_of(const std::vector<T>& all, Range experts, int64_t each) {
  return {all.begin() + experts.begin * each, all.begin() + experts.end * each};
}

}  // namespace

ExpertRuns::ExpertRuns(std::unique_ptr<Module> inner, const LinearShard& layer, std::vector<Range> runs,
                       const Trains& trains, const RankGroups& groups)
    : Wrapper(std::move(inner)), experts_(std::move(runs)) {
  const int64_t each = layer.shape().fused_outputs();
  const auto part_of = [&](Parameter* whole, Range run) {
    if (whole == nullptr || run.begin == 0) return whole;
    ParameterSpec spec = whole->spec();
    spec.segments = entries_of(spec.segments, run, each);
    spec.stacked = run.size();
    spec.trainable = trains(spec);
    Parameter& part = add_parameter(std::move(spec), layer.share(groups));
    part.set_dtype(whole->dtype());
    return &part;
  };
  slots_.reserve(experts_.size());
  for (const Range run : experts_) {
    LinearShape shape = layer.shape();
    shape.outputs = entries_of(shape.outputs, run, each);
    shape.roles = entries_of(shape.roles, run, each);
    shape.experts = run.shifted(shape.experts.begin);
    ops::LinearWeights weights = layer.weights();
    weights.weight = part_of(weights.weight, run);
    weights.bias = part_of(weights.bias, run);
    slots_.push_back(&add_child<LinearShard>(shape, weights, groups.is_exact()));
  }
  for (Parameter* whole : {layer.weights().weight, layer.weights().bias}) {
    if (whole != nullptr) whole->shorten_stack(experts_.front().size());
  }
}

Variable ExpertRuns::forward(Pass& pass, const Variable& input) {
  using Label = ExpertRows::Label;
  const std::vector<int32_t> labels = pass.expert_rows()->read_labels(pass.device());
  std::vector<std::vector<int32_t>> of_runs(experts_.size());
  std::vector<int64_t> heights(experts_.size());
  for (size_t at = 0, run = 0; at < labels.size(); at += Label::kLabels) {
    const int32_t expert = labels[at + Label::kExpert];
    while (expert >= experts_[run].end) ++run;
    of_runs[run].insert(of_runs[run].end(), {labels[at + Label::kSample], labels[at + Label::kPlace],
                                             static_cast<int32_t>(expert - experts_[run].begin)});
    ++heights[run];
  }
  std::vector<Variable> parts = ops::split_rows(pass, input, heights);
  for (size_t run = 0; run < parts.size(); ++run) {
    parts[run] = pass.on_expert_rows(ExpertRows::upload(pass.device(), of_runs[run], experts_[run].size()),
                                     [&] { return (*slots_[run])(pass, parts[run]); });
  }
  return ops::join_rows(pass, parts);
}

}  // namespace braid
