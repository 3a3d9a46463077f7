#include "parallel/layers/output_loss.h"

#include <algorithm>

#include "parallel/layers/linear.h"
#include "parallel/layers/regions.h"
#include "parallel/layers/scored_logits.h"

namespace braid {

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

Variable OutputLoss::forward(Pass& pass, const Variable& input) {
  const std::vector<int32_t>& labels = pass.host_batch().labels;
  require(std::ranges::all_of(labels, [&](int32_t label) { return 0 <= label && label < vocabulary_size_; }),
          "a label lies outside the vocabulary of {}", vocabulary_size_);

  const auto project_block = [this](Pass& block, const Variable& hidden) { return project(block, hidden); };
  ScoredLogits scored(pass, enter_region(pass, input, groups_),
                      {groups_, project_block, vocabulary_size_, first_token_, rows_per_block_, cap_});
  if (RowLoss* loss = pass.options().loss) {
    loss->add(scored);
  } else {
    scored.for_each_block([&](const LogitBlock& block) { block.add_cross_entropy({scored.loss()}); });
  }
  return {.value = scored.loss()};
}

// The cap works in place, and the cross-entropy's kernel takes its slope into account.
Variable OutputLoss::project(Pass& pass, const Variable& hidden) const {
  Variable logits = projection_(pass, hidden);
  if (cap_ > 0) pass.run(kernel::SoftCap{logits.value, cap_});
  return logits;
}

}  // namespace braid
