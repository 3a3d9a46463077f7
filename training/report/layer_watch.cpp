#include "training/report/layer_watch.h"

#include <numeric>

#include "megatron_core/support/lists.h"
#include "parallel/comm/host_messages.h"

namespace braid {
namespace {

using kernel::ExactSquares;

// ExactSquares takes exact sums, so an fp32 weight becomes a sum of one term, on a grid that is far finer
// than any weight that matters to a norm.
Tensor as_exact_sums(Device& device, const Tensor& values) {
  if (values.dtype() == DType::Float64) return values;
  Tensor sums = device.zeros(DType::Float64, values.size());
  device.run(kernel::SumRows{.in = as_row(values), .sum = sums, .grid = {0x1p-36}});
  return sums;
}

// [parts, levels]: a part's sum of squares is the sum of its levels. Only exact mode needs more than one.
class PartSquares {
 public:
  PartSquares(const RankContext& context, int64_t parts)
      : context_(context),
        levels_(context.groups.is_exact() ? ExactSquares::kLevels : 1),
        sums_(context.device.zeros(context.groups.sum_type(), parts * levels_)),
        unread_flag_(context.device.zeros(DType::Float32, 1)) {}

  void add(int64_t part, const Tensor& values) const {
    Device& device = context_.device;
    const Tensor sum = sums_.slice_rows({part * levels_, (part + 1) * levels_});
    if (!context_.groups.is_exact()) return device.run(kernel::SumOfSquares{.in = values, .sum = sum});
    device.run(ExactSquares{as_exact_sums(device, values), sum, INFINITY, unread_flag_});
  }

  // Over all ranks.
  std::vector<double> totals() const {
    context_.groups.world().all_reduce(sums_).wait();
    std::vector<double> levels(sums_.size()), all(sums_.size() / levels_);
    if (context_.groups.is_exact()) {
      context_.device.backend().read(sums_, levels.data());
    } else {
      std::ranges::copy(context_.device.download(sums_), levels.begin());
    }
    for (int64_t at = 0; at < std::ssize(levels); ++at) all[at / levels_] += levels[at];
    return all;
  }

 private:
  const RankContext& context_;
  int64_t levels_;
  Tensor sums_, unread_flag_;
};

std::vector<double> loads_of(std::span<const double> tokens) {
  const double all = std::accumulate(tokens.begin(), tokens.end(), 0.0);
  if (all == 0) return {};
  return transformed(tokens, [&](double own) { return own * static_cast<double>(tokens.size()) / all; });
}

}  // namespace

// A stage's units are its embeddings if it is the first, its layers, and its head if it is the last.
LayerWatch::LayerWatch(Engine& engine, const RunConfig& config)
    : engine_(engine), parts_(config.model.shape().layers + 2) {
  const RankGroups& groups = engine.context().groups;
  std::vector<int64_t> parts;
  if (groups.is_first_stage()) parts.push_back(0);
  for (const Range layers : config.layers_of(groups.pipeline().rank())) {
    for (int64_t layer = layers.begin; layer < layers.end; ++layer) parts.push_back(layer + 1);
  }
  if (groups.is_last_stage()) parts.push_back(parts_ - 1);
  assign(engine.model().parameters(), 0);  // for any that a method of tuning keeps outside the units
  for (size_t index = 0; const auto& [slot, unit] : engine.model().slots_of<Unit>()) {
    const int64_t part = parts.at(index++);
    assign(unit->parameters(), part);
    for (const auto& [own_slot, probe] : unit->slots_of<ScoreProbe>()) {
      probe->start();
      probes_.emplace_back(probe, part);
    }
  }
}

// A tied table counts with the embeddings. A router's bias has signs in place of a gradient, and does not
// count.
void LayerWatch::assign(const Parameters& parameters, int64_t part) {
  for (const Parameter* parameter : parameters) {
    const ParameterSpec& spec = parameter->spec();
    if (spec.sign_step) continue;
    for (const Segment& segment : spec.segments) part_of_[segment.name] = spec.tie_group.empty() ? part : 0;
  }
}

std::vector<std::optional<double>> LayerWatch::norms_of(const std::vector<HeldBlock>& blocks) const {
  const RankContext& context = engine_.context();
  const PartSquares squares(context, parts_);
  std::vector<bool> has_blocks(parts_);
  for (const auto& [piece, values] : blocks) {
    const auto found = part_of_.find(piece.name);
    if (found == part_of_.end()) continue;
    squares.add(found->second, values);
    has_blocks[found->second] = true;
  }
  has_blocks = any_rank(context.groups.world(), context.device, has_blocks);
  std::vector<std::optional<double>> norms(parts_);
  for (size_t part = 0; const double total : squares.totals()) {
    if (has_blocks[part]) norms[part] = std::sqrt(total);
    ++part;
  }
  return norms;
}

// Ranks can only sum and gather, so the maxima are gathered along one axis after another.
std::vector<float> LayerWatch::largest_logits() {
  const RankContext& context = engine_.context();
  std::vector<float> largest(parts_, -INFINITY);
  for (const auto& [probe, part] : probes_) largest[part] = std::max(largest[part], probe->finish());
  for (Communicator* group :
       {&context.groups.tensor(), &context.groups.along(kTokenAxes), &context.groups.pipeline()}) {
    const Tensor all = context.device.empty(DType::Float32, parts_ * group->size());
    group->all_gather(context.device.upload(largest), all).wait();
    for (int64_t at = 0; const float logit : context.device.download(all)) {
      float& own = largest[at++ % parts_];
      own = std::max(own, logit);
    }
  }
  return largest;
}

std::vector<LayerReport> LayerWatch::finish(const StepResult& result) {
  std::vector<HeldBlock> weights;
  for (const auto& [kind, block] : engine_.optimizer().state()) {
    if (kind == kMasters) weights.push_back(block);
  }
  const auto of_weights = norms_of(weights), of_gradients = norms_of(engine_.optimizer().gradients());
  const std::vector<float> logits = largest_logits();
  const int64_t experts = std::ssize(result.expert_tokens) / (parts_ - 2);
  std::vector<LayerReport> reports(parts_);
  for (int64_t part = 0; part < parts_; ++part) {
    LayerReport& report = reports[part];
    if (const auto norm = of_gradients[part]) report.measures["grad_norm"] = *norm;
    if (const auto norm = of_weights[part]) report.measures["weight_norm"] = *norm;
    if (logits[part] > -INFINITY) report.measures["max_attention_logit"] = logits[part];
    if (part == 0 || part == parts_ - 1) {
      report.name = part == 0 ? "embeddings" : "head";
      continue;
    }
    report.name = std::to_string(part - 1);
    report.expert_loads = loads_of(std::span(result.expert_tokens).subspan((part - 1) * experts, experts));
  }
  return reports;
}

}  // namespace braid
