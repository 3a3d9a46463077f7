// An objective that braid lacks, written on the seam alone.
#include <gtest/gtest.h>

#include "parallel/comm/host_messages.h"
#include "tests/support/helpers.h"
#include "tests/support/tiny_run.h"

namespace braid::test {
namespace {

// Every sample counts the same, however many scored tokens it has.
class MeanOfSamples final : public Objective {
 public:
  MeanOfSamples() : Objective({.name = "mean_of_samples"}) {}

  std::unique_ptr<Objective> copy() const override { return std::make_unique<MeanOfSamples>(*this); }

  Terms begin(const GlobalBatch& batch, const RankContext& /*context*/, bool /*training*/) override {
    batch_ = &batch;
    losses_.assign(batch.samples.size(), 0);
    return {};
  }

  void add(ScoredLogits& logits) override {
    const ScoredSegments segments = logits.by_segment(logits.log_probabilities());
    for (size_t i = 0; i < segments.sums.size(); ++i)
      losses_[segments.samples[i]] -= segments.sums[i] / scored_in(segments.samples[i]);
    const double usual = static_cast<double>(batch_->counts.scored) / static_cast<double>(losses_.size());
    std::vector<float> weights(segments.of_rows.size());
    for (size_t row = 0; row < weights.size(); ++row)
      weights[row] = static_cast<float>(usual / scored_in(segments.samples[segments.of_rows[row]]));
    logits.for_each_block(
        [&](const LogitBlock& block) { block.add_cross_entropy({logits.loss(), weights}); });
  }

  Tally finish(Tally of_tokens, const RankContext& context) override {
    if (context.groups.tensor().rank() != 0 || context.groups.context().rank() != 0)
      std::ranges::fill(losses_, 0);
    sum_numbers(context.groups.world(), context.device, losses_.data(), std::ssize(losses_));
    return {.units = static_cast<double>(losses_.size()),
            .loss = std::accumulate(losses_.begin(), losses_.end(), 0.0),
            .sums = {{"token_loss", of_tokens.loss}}};
  }

 private:
  double scored_in(int32_t sample) const {
    return static_cast<double>(batch_->dataset->count(batch_->samples.begin + sample).scored);
  }

  const GlobalBatch* batch_ = nullptr;
  std::vector<double> losses_;
};

braid::Run run_of_own_objective(const std::vector<std::string>& overrides) {
  braid::Run run = tiny_run(overrides);
  ObjectiveConfig& objective = run.config.objective;
  objective.name = objective.all.emplace_back(std::make_shared<MeanOfSamples>())->traits.name;
  return run;
}

TEST(OwnObjective, GivesItsLossAndItsMeasures) {
  const braid::Run plain = tiny_run({}), own = run_of_own_objective({});
  const Range samples = plain.length.samples_of(1);
  const auto count = static_cast<double>(samples.size());
  double expected = 0, of_tokens = 0;
  with_engines(plain, [&](Engine& engine, const RankContext& context) {
    for (int64_t index = samples.begin; index < samples.end; ++index) {
      const Tally alone =
          engine.evaluate(load_batch(*plain.data.training, {index, index + 1}, 1, context.groups));
      expected += alone.mean(alone.loss) / count;
      of_tokens += alone.loss / count;
    }
  });
  with_engines(own, [&](Engine& engine, const RankContext& context) {
    const Tally tally = engine.evaluate(own.training_batch(1, context.groups));
    EXPECT_NEAR(tally.mean(tally.loss), expected, 1e-5);
    EXPECT_NEAR(tally.means().at("token_loss"), of_tokens, 1e-4);
  });
}

TEST(OwnObjective, HasTheBitsOfOneRankInAnyLayout) {
  const braid::Run run =
      run_of_own_objective(layout(2, 2, 2, {"trainer.exact=true", "model.sequence_parallel=true"}));
  EXPECT_NO_THROW(verify(run, {.steps = 2}, silent_console()));
}

}  // namespace
}  // namespace braid::test
