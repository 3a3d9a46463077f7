#include "parallel/layers/output_loss.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/autograd/context.h"
#include "megatron_core/autograd/exact.h"
#include "megatron_core/autograd/segment_objective.h"
#include "parallel/layers/linear.h"
#include "parallel/layers/regions.h"

namespace braid {
namespace {

Tensor gather(Pass& pass, const Tensor& hidden, const Tensor& rows) {
  Tensor gathered = pass.empty(rows.size(), hidden.columns());
  pass.run(kernel::GatherRows{.table = hidden, .indices = rows, .out = gathered});
  return gathered;
}

// The micro-batch of one block of scored rows. It has only what the projection's pass may ask for: the rows'
// labels, and their coordinates for dropout.
MicroBatch scored_part(const MicroBatch& batch, Range scored) {
  MicroBatch part = batch.coordinates_of(std::span(batch.scored_rows).subspan(scored.begin, scored.size()));
  part.labels.assign(batch.labels.begin() + scored.begin, batch.labels.begin() + scored.end);
  return part;
}

// Cuts the scored rows into blocks of about equal size. In exact mode a block is a run of whole leaves, and
// may exceed `most` only if it is one leaf.
std::vector<Range> blocks_of_scored_rows(const Pass& pass, int64_t most) {
  const int64_t scored = std::ssize(pass.host_batch().labels);
  std::vector<Range> blocks;
  if (!pass.is_exact()) {
    for (int64_t index = 0, count = ceil_div(scored, most); index < count; ++index)
      blocks.push_back(even_part(scored, count, index));
    return blocks;
  }
  for (const int64_t end : scored_part(pass.host_batch(), {0, scored}).run_ends(exact::kLeafTokens)) {
    if (blocks.empty() || end - blocks.back().begin > most)
      blocks.push_back({blocks.empty() ? 0 : blocks.back().end});
    blocks.back().end = end;
  }
  return blocks;
}

// Tells the pass's objective each segment's log-probability, and returns the weight of each scored row.
std::vector<float> weigh_rows(Pass& pass, const std::vector<double>& row_losses) {
  const MicroBatch &own = pass.host_batch(), &whole = context::whole_batch(pass);
  const int64_t first_row = own.whole ? own.cuts[context::share_of(pass).index] : 0;
  std::vector<ScoredSegment> segments;
  std::vector<int32_t> starts;
  for (const int32_t row : whole.scored_rows) {
    const int32_t start = std::ranges::upper_bound(whole.segment_offsets, row)[-1];
    if (!starts.empty() && starts.back() == start) continue;
    starts.push_back(start);
    segments.push_back({whole.coordinates[2 * int64_t{start}]});
  }
  const auto segment_of = [&](size_t scored) {
    return std::ranges::upper_bound(starts, first_row + own.scored_rows[scored]) - starts.begin() - 1;
  };
  std::vector<double> sums(segments.size());
  for (size_t i = 0; i < row_losses.size(); ++i) sums[segment_of(i)] -= row_losses[i];
  if (const ContextRanks* ranks = pass.options().context) {
    const Tensor terms = pass.device().empty(DType::Float64, std::ssize(sums));
    pass.device().backend().write(sums.data(), terms);
    ranks->sum(terms);
    pass.device().backend().read(terms, sums.data());
  }
  for (size_t i = 0; i < sums.size(); ++i) segments[i].log_probability = sums[i];
  pass.options().objective->weigh(segments);
  std::vector<float> weights(row_losses.size());
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = segments[segment_of(i)].weight;
  return weights;
}

}  // namespace

// Blocks of rows are sized for the largest share of the vocabulary, so that all tensor ranks cut
// the same blocks.
OutputLoss::OutputLoss(const std::string& name, Parameter& weight, const RankGroups& groups,
                       int64_t logits_per_block)
    : groups_(groups),
      vocabulary_size_(weight.spec().segments.front().rows),
      first_token_(weight.pieces().front().rows.begin),
      rows_per_block_(
          std::max<int64_t>(1, logits_per_block / ceil_div(vocabulary_size_, groups.tensor().size()))),
      projection_(add_child<LinearShard>(LinearShape{.outputs = {{name, vocabulary_size_}},
                                                     .inputs = weight.columns(),
                                                     .roles = {LinearRole::OutputLayer}},
                                         ops::LinearWeights{.weight = &weight, .fp32_output = true},
                                         groups.is_exact())) {}

// Each block of rows is a pass of its own through the projection, which may have an adapter around it.
Variable OutputLoss::forward(Pass& pass, const Variable& input) {
  if (pass.options().is_generating()) return logits(pass, input);
  const std::vector<int32_t>& labels = pass.host_batch().labels;
  require(std::ranges::all_of(labels, [&](int32_t label) { return 0 <= label && label < vocabulary_size_; }),
          "a label lies outside the vocabulary of {}", vocabulary_size_);

  Device& device = pass.device();
  const Variable hidden = enter_region(pass, input, groups_);
  const Tensor loss = device.zeros(groups_.sum_type(), 1);
  const Tensor hidden_gradient =
      hidden.gradient ? device.zeros(hidden.value.dtype(), hidden.value.rows(), hidden.value.columns())
                      : Tensor();
  const int64_t block_rows = std::max(rows_per_block_, device.backend().traits().least_loss_rows);
  const std::vector<Range> blocks = blocks_of_scored_rows(pass, block_rows);
  // An objective's weights depend on all of a segment's logits, so those are computed twice.
  const bool is_weighted = pass.options().objective != nullptr;
  const std::vector<float> weights =
      is_weighted ? weigh_rows(pass, row_losses(pass, hidden.value, blocks)) : std::vector<float>();
  if (is_weighted && !pass.recording()) return {.value = loss};
  for (const Range scored : blocks) {
    const Tensor rows = pass.batch().scored_rows.slice_rows(scored);
    const MicroBatch batch = scored_part(pass.host_batch(), scored);
    Pass block(device, batch, pass.options());
    const Variable inputs{gather(pass, hidden.value, rows),
                          hidden.gradient ? Gradient::wanted() : Gradient()};
    is_weighted ? add_loss(block, project(block, inputs), device.zeros(loss.dtype(), 1),
                           std::span(weights).subspan(scored.begin, scored.size()))
                : add_loss(block, project(block, inputs), loss, {});
    block.tape().backward(Tape::WeightGradients::AtOnce);
    if (hidden_gradient)
      pass.run(
          kernel::ScatterRows{.rows = inputs.gradient.take(), .indices = rows, .table = hidden_gradient});
  }
  if (hidden.gradient) {
    pass.tape().record({}, [&device, gradient = hidden.gradient, hidden_gradient] {
      gradient.add(device, hidden_gradient);
    });
  }
  return {.value = loss};
}

// The cap works in place, and the cross-entropy's kernel takes its slope into account.
Variable OutputLoss::project(Pass& pass, const Variable& hidden) const {
  Variable logits = projection_(pass, hidden);
  if (cap_ > 0) pass.run(kernel::SoftCap{logits.value, cap_});
  return logits;
}

// The tensor ranks exchange only three numbers for each row, and for each leaf of the vocabulary.
Tensor OutputLoss::statistics_of(Pass& block, const Tensor& logits) const {
  Communicator& tensor = groups_.tensor();
  const int64_t rows = logits.rows();
  const kernel::LogitShard shard{logits, block.batch().labels, first_token_};
  const std::vector<Range> leaves = exact::feature_leaves(block, vocabulary_size_, groups_.tensor_share());
  Tensor statistics = block.device().empty(DType::Float32, rows * std::ssize(leaves) * tensor.size(),
                                           kernel::LogitStatistics::kColumns);
  const Tensor own = statistics.slice_rows(even_part(statistics.rows(), tensor.size(), tensor.rank()));
  for (int64_t leaf = 0; leaf < std::ssize(leaves); ++leaf) {
    block.run(kernel::LogitStatistics{
        .shard = {shard.logits.slice_columns(leaves[leaf]), shard.labels, first_token_ + leaves[leaf].begin},
        .statistics = own.slice_rows(even_part(own.rows(), std::ssize(leaves), leaf))});
  }
  tensor.all_gather(own, statistics).wait();
  return statistics;
}

// Each scored row's cross-entropy, on the host. The losses lie on a grid, so that their sums are exact.
std::vector<double> OutputLoss::row_losses(Pass& pass, const Tensor& hidden,
                                           const std::vector<Range>& blocks) const {
  using Statistics = kernel::LogitStatistics;
  std::vector<double> losses;
  for (const Range scored : blocks) {
    const MicroBatch batch = scored_part(pass.host_batch(), scored);
    Pass block(pass.device(), batch, pass.options());
    const Variable inputs{gather(pass, hidden, pass.batch().scored_rows.slice_rows(scored))};
    const Tensor logits = block.without_gradients([&] { return project(block, inputs).value; });
    const std::vector<float> all = pass.device().download(statistics_of(block, logits));
    const int64_t step = scored.size() * Statistics::kColumns;
    for (int64_t first = 0; first < step; first += Statistics::kColumns) {
      double maximum = -HUGE_VAL, sum = 0, label_logit = 0;
      for (int64_t at = first; at < std::ssize(all); at += step)
        maximum = std::max<double>(maximum, all[at + Statistics::kMaximum]);
      for (int64_t at = first; at < std::ssize(all); at += step) {
        sum += all[at + Statistics::kSum] * std::exp(all[at + Statistics::kMaximum] - maximum);
        label_logit += all[at + Statistics::kLabelLogit];
      }
      losses.push_back(std::round((maximum - label_logit + std::log(sum)) / exact::kLossGrid.step) *
                       exact::kLossGrid.step);
    }
  }
  return losses;
}

// Adds one block's cross-entropy to `loss`, and gives the logits their gradient if anything needs it.
// `weights` has a factor on each row's gradient, or is empty.
void OutputLoss::add_loss(Pass& block, const Variable& logits, const Tensor& loss,
                          std::span<const float> weights) const {
  const int64_t rows = logits.value.rows();
  const kernel::LogitShard shard{logits.value, block.batch().labels, first_token_};
  const Tensor statistics = statistics_of(block, logits.value);

  Tensor gradient;
  if (logits.gradient) {
    const DType dtype = block.options().dtype;
    gradient = dtype == DType::Float32 ? shard.logits
                                       : block.device().empty_logits(dtype, rows, shard.logits.columns());
  }
  block.run(kernel::CrossEntropy{.shard = shard,
                                 .statistics = statistics,
                                 .loss = loss,
                                 .gradient = gradient,
                                 .gradient_scale = block.options().loss_seed,
                                 .grid = exact::loss_grid(block),
                                 .cap = cap_,
                                 .z_loss = block.options().z_loss,
                                 .z_factor = block.options().z_factor});
  if (gradient && !weights.empty())
    block.run(kernel::ScaleRows{gradient, block.device().upload(weights), gradient});
  logits.gradient.add(block.device(), gradient);
}

Variable OutputLoss::logits(Pass& pass, const Variable& input) {
  return project(pass, {gather(pass, enter_region(pass, input, groups_).value, pass.batch().scored_rows)});
}

}  // namespace braid
