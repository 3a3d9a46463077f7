#include "models/peft/trained_tensors.h"

#include <algorithm>

#include "megatron_core/support/lists.h"
#include "models/outline.h"
#include "parallel/experts/expert_runs.h"

namespace braid::peft {
namespace {

using OwnNames = std::map<std::string, std::string>;

bool is_part(const OwnNames& names, const std::string& tensor) {
  return names.contains(tensor) && names.at(tensor) != tensor;
}

bool has_part(const OwnNames& names, const Parameter* parameter) {
  return parameter != nullptr && std::ranges::any_of(parameter->spec().segments, [&](const Segment& segment) {
           return is_part(names, segment.name);
         });
}

// The segments of one expert of a stack, or all segments of any other parameter.
std::span<const Segment> fused_segments(const ParameterSpec& spec, int64_t expert) {
  const size_t count = spec.segments.size() / spec.stacked;
  return std::span(spec.segments).subspan(expert * count, count);
}

// The runs of neighbouring experts of a stack that train alike.
std::vector<Range> like_experts(const OwnNames& names, const LinearShard& layer) {
  const auto trained_of = [&](int64_t expert) {
    std::vector<bool> trained;
    for (const Parameter* parameter : {layer.weights().weight, layer.weights().bias}) {
      if (parameter == nullptr) continue;
      for (const Segment& segment : fused_segments(parameter->spec(), expert))
        trained.push_back(names.contains(segment.name));
    }
    return trained;
  };
  std::vector<Range> runs;
  for (int64_t expert = 0; expert < layer.shape().stacked(); ++expert) {
    if (expert == 0 || trained_of(expert) != trained_of(expert - 1)) runs.push_back({expert, expert});
    ++runs.back().end;
  }
  return runs;
}

// A fused linear layer, computed one output at a time.
class UnfusedLayer final : public Wrapper {
 public:
  UnfusedLayer(std::unique_ptr<Module> inner, const LinearShard& layer, const OwnNames& names, Share share)
      : Wrapper(std::move(inner)) {
    const Parameter& fused = *layer.weights().weight;
    for (int64_t i = 0; i < layer.shape().fused_outputs(); ++i) {
      const Piece& piece = fused.pieces()[i];
      ops::LinearWeights& output = outputs_.emplace_back(layer.weights());
      output.rows = output.bias_rows = Range{0, piece.rows.size()}.shifted(piece.offset / fused.columns());
      const auto take_own = [&](Parameter*& parameter, std::optional<Range>& rows) {
        if (parameter == nullptr || !is_part(names, parameter->spec().segments[i].name)) return;
        ParameterSpec spec = parameter->spec();
        spec.segments.resize(spec.stacked);
        for (int64_t expert = 0; expert < spec.stacked; ++expert) {
          const Segment& part = fused_segments(parameter->spec(), expert)[i];
          spec.segments[expert] = {names.at(part.name), part.rows};
        }
        spec.trainable = true;
        parameter = &add_parameter(std::move(spec), share);
        rows.reset();
      };
      take_own(output.weight, output.rows);
      take_own(output.bias, output.bias_rows);
    }
  }

  Variable forward(Pass& pass, const Variable& input) override {
    const auto part = [&](const ops::LinearWeights& output) { return ops::linear(pass, input, output); };
    return ops::join_columns(pass, transformed(outputs_, part));
  }

 private:
  std::vector<ops::LinearWeights> outputs_;
};

void unfuse(Child& slot, const LinearShard& layer, const OwnNames& names, Share share) {
  if (has_part(names, layer.weights().weight) || has_part(names, layer.weights().bias))
    slot.wrap<UnfusedLayer>(layer, names, share);
}

}  // namespace

TrainedTensors::TrainedTensors(const BaseModel& base,
                               const std::function<bool(const std::string&)>& is_chosen) {
  const auto choose = [&](std::span<const Segment> fused, bool can_be_unfused) {
    const bool is_whole = std::ranges::all_of(fused, is_chosen, &Segment::name);
    for (const Segment& segment : fused) {
      if (!is_chosen(segment.name)) continue;
      if (!is_whole && !can_be_unfused)
        refuse("{} is fused with other tensors, and they train together or not at all", segment.name);
      own_names_[segment.name] = is_whole ? segment.name : segment.name + ".tuned";
    }
  };
  inspect_model(base.model, [&](Module& model, const RankGroups& /*groups*/) {
    std::set<const Parameter*> of_linear_layers;
    for (const auto& [slot, layer] : model.slots_of<LinearShard>())
      of_linear_layers.insert({layer->weights().weight, layer->weights().bias});
    for (const Parameter* parameter : model.parameters()) {
      const ParameterSpec& spec = parameter->spec();
      if (!spec.trainable || spec.sign_step) continue;
      for (int64_t expert = 0; expert < spec.stacked; ++expert)
        choose(fused_segments(spec, expert), of_linear_layers.contains(parameter));
    }
  });
}

const std::string* TrainedTensors::first_part() const {
  const auto found =
      std::ranges::find_if(own_names_, [](const auto& names) { return names.first != names.second; });
  return found == own_names_.end() ? nullptr : &found->first;
}

bool TrainedTensors::trains(const ParameterSpec& of_the_base) const {
  const std::string& first = of_the_base.segments.front().name;
  return own_names_.contains(first) && !is_part(own_names_, first);
}

void TrainedTensors::attach(Module& stage, const RankGroups& groups) const {
  for (const auto& [slot, layer] : stage.slots_of<LinearShard>()) {
    const std::vector<Range> runs = like_experts(own_names_, *layer);
    if (runs.size() == 1) {
      unfuse(*slot, *layer, own_names_, layer->share(groups));
      continue;
    }
    slot->wrap<ExpertRuns>(*layer, runs, [&](const ParameterSpec& spec) { return trains(spec); }, groups);
    for (Child* run : dynamic_cast<ExpertRuns&>(slot->module()).runs())
      unfuse(*run, dynamic_cast<LinearShard&>(run->module()), own_names_, layer->share(groups));
  }
}

void TrainedTensors::initialize(const WeightSource& base, HostTensors& fresh) const {
  for (const auto& [name, own] : own_names_) {
    if (own == name || !fresh.contains(own)) continue;
    Piece whole = std::ranges::find(fresh.tensors(), own, &LogicalTensor::name)->whole();
    whole.name = name;
    base.read({}, whole, fresh.values(own));
  }
}

void TrainedTensors::merge(const HostTensors& own, const Piece& rows, std::span<float> values) const {
  if (is_part(own_names_, rows.name))
    own.read({}, {own_names_.at(rows.name), rows.rows, rows.columns}, values);
}

}  // namespace braid::peft
