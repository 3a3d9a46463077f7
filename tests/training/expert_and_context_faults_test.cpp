// Faults that other trainers have shipped on the expert and context axes, and routing at its extremes.
#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>

#include "megatron_core/autograd/routing/choice.h"
#include "tests/support/helpers.h"
#include "tests/support/tiny_run.h"
#include "training/checkpoint/replicas.h"
#include "training/verify/tolerance.h"

namespace braid::test {
namespace {

using Keys = std::vector<std::string>;

Keys operator+(Keys keys, const Keys& more) {
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

Keys mixture(const Keys& others = {}) {
  return Keys{"model={num_moe_experts: 4, moe_ffn_hidden_size: 12}"} + others;
}

Keys ranks_of(int tensor, int context, int data, int expert) {
  return layout(
      tensor, context * data, 1,
      {fmt::format(
          "model={{context_parallel_size: {}, expert_model_parallel_size: {}, sequence_parallel: true}}",
          context, expert)});
}

class GivenSamples final : public Dataset {
 public:
  explicit GivenSamples(std::vector<Sample> samples) : samples_(std::move(samples)) {}
  int64_t size() const override { return std::ssize(samples_); }
  Sample sample(int64_t index) const override { return samples_.at(index); }

 private:
  std::vector<Sample> samples_;
};

// One step, on the tiny run's own samples unless others are given.
struct FirstStep {
  explicit FirstStep(const Keys& keys, const std::vector<Sample>& samples = {})
      : FirstStep(tiny_run(keys), samples) {}
  FirstStep(const Run& run, const std::vector<Sample>& samples)
      : before(run.config.trainable_tensors()),
        after(run.config.trainable_tensors()),
        gradients(run.config.trainable_tensors()) {
    const auto rank = [&](Engine& engine, const RankContext& context) {
      engine.optimizer().write_trainable_weights(before);
      const GlobalBatch batch =
          samples.empty() ? run.training_batch(1, context.groups)
                          : load_batch(GivenSamples(samples), {0, std::ssize(samples)}, 1, context.groups);
      const StepResult own = engine.train_step(batch, 1, 1);
      if (context.groups.world().rank() == 0) result = own;
      engine.optimizer().write_gradients(gradients);
      engine.optimizer().write_trainable_weights(after);
      checkpoint::require_equal_replicas(engine.optimizer().held_weights(), context);
    };
    with_engines(run, rank, {.hooks = strict_hooks()});
  }

  // Whether the gradients whose names have `part` are not zero, and are those of `expected`.
  testing::AssertionResult has_gradients_of(const FirstStep& expected, const std::string& part = "") const {
    double norm = 0;
    for (const TensorError& tensor : compare_tensors(expected.gradients, gradients, kFloat32Tolerance)) {
      if (tensor.name.find(part) == std::string::npos) continue;
      norm += tensor.expected_norm;
      if (!tensor.agrees())
        return testing::AssertionFailure()
               << tensor.name << " has the norm " << tensor.actual_norm << ", not " << tensor.expected_norm;
    }
    return testing::AssertionResult(norm > 0);
  }

  HostTensors before, after, gradients;
  StepResult result;
};

double norm_of(const HostTensors& tensors) {
  double squares = 0;
  for (const TensorError& tensor : compare_tensors(tensors, tensors, {}))
    squares += tensor.actual_norm * tensor.actual_norm;
  return std::sqrt(squares);
}

// DeepSpeed #5259.
TEST(ExpertGradients, AreNotMultipliedByTheExpertSize) {
  const FirstStep one(mixture());
  for (const int expert : {2, 4})
    EXPECT_TRUE(FirstStep(mixture(ranks_of(1, 1, 4, expert))).has_gradients_of(one, ".experts."));
}

// pytorch #160285.
TEST(ExpertGradients, KeepTheirScaleUnderFsdp) {
  EXPECT_TRUE(FirstStep(mixture(ranks_of(1, 2, 2, 2) + Keys{"model.fsdp=true"}))
                  .has_gradients_of(FirstStep(mixture()), ".experts."));
}

// Megatron-LM #5916. FirstStep itself compares the replicas.
TEST(TheGradientNorm, CountsEachExpertOnceBesideTensorRanks) {
  for (const char* optimizer : {"model.optim.distributed=false", "model.optim.distributed=true"}) {
    const FirstStep step(mixture(ranks_of(2, 1, 4, 2) + Keys{optimizer}));
    EXPECT_NEAR(step.result.gradient_norm / norm_of(step.gradients), 1, 1e-5);
  }
}

// DeepSpeed #8469.
TEST(Clipping, GoesByTheNormOfAllExpertRanksTogether) {
  const FirstStep step(mixture(ranks_of(1, 1, 4, 4) + Keys{"trainer.gradient_clip_val=0.25",
                                                           "model.optim={name: sgd, weight_decay: 0}"}));
  ASSERT_GT(step.result.gradient_norm, 0.5);
  double squares = 0;
  for (const TensorError& tensor : compare_tensors(step.before, step.after, {}))
    squares += tensor.error * tensor.error;
  EXPECT_NEAR(std::sqrt(squares), 0.25, 1e-5);
}

// Megatron-LM #5047. The coefficients are so large that these losses make up most of the routers' gradients.
TEST(RouterLosses, HaveTheSameGradientsOverTensorAndContextRanks) {
  for (const char* loss : {"model.moe_aux_loss_coeff=100", "model.moe_z_loss_coeff=100"}) {
    const FirstStep one(mixture({loss}));
    EXPECT_FALSE(FirstStep(mixture()).has_gradients_of(one, ".gate."));
    for (const Keys& ranks : {ranks_of(2, 1, 1, 1), ranks_of(1, 4, 1, 1), ranks_of(2, 2, 1, 2)})
      EXPECT_TRUE(FirstStep(mixture(ranks + Keys{loss})).has_gradients_of(one, ".gate."));
  }
}

// Megatron-LM #1330.
TEST(RouterLosses, AreReportedOnceUnderRecompute) {
  const auto report = [](const Keys& keys) { return FirstStep(mixture(keys)).result.measures; };
  const Measures once = report({}),
                 again = report(ranks_of(1, 2, 1, 2) + Keys{"model.activations_checkpoint_granularity=full"});
  EXPECT_GT(once.at("balance_loss"), 0.9);
  EXPECT_NEAR(again.at("balance_loss"), once.at("balance_loss"), 1e-5);
  EXPECT_NEAR(again.at("router_z_loss"), once.at("router_z_loss"), 1e-4);
  EXPECT_EQ(again.at("most_expert_load"), once.at("most_expert_load"));
}

// torchtitan #2416.
TEST(Routers, HaveTheSameWeightsAndBiasOnEveryRank) {
  const braid::Run run = tiny_run(
      mixture(ranks_of(2, 2, 2, 4) +
              Keys{"model={moe_router_score_function: sigmoid, moe_router_enable_expert_bias: true}"}));
  std::mutex mutex;
  std::map<std::string, std::set<std::vector<float>>> versions;
  with_engines(run, [&](Engine& engine, const RankContext& context) {
    for (int step = 1; step <= 3; ++step) take_step(engine, run, context, step);
    const std::scoped_lock lock(mutex);
    for (const Parameter* parameter : engine.model().parameters()) {
      if (parameter->name().find(".gate.") != std::string::npos)
        versions[parameter->name()].insert(
            context.device.download(*Lease(*parameter, ParameterStore::Part::Weight)));
    }
  });
  EXPECT_EQ(versions.size(), 6);
  for (const auto& [name, values] : versions) EXPECT_EQ(values.size(), 1) << name;
}

// transformers #48687.
TEST(Routers, GetTheirGradientFromExpertsOnOtherRanks) {
  EXPECT_TRUE(FirstStep(mixture(ranks_of(1, 1, 4, 4))).has_gradients_of(FirstStep(mixture()), ".gate."));
}

// NeMo Automodel #1260.
TEST(Dispatch, BringsEveryRanksGradientBackToTheTokens) {
  EXPECT_TRUE(FirstStep(mixture(ranks_of(2, 1, 2, 2)))
                  .has_gradients_of(FirstStep(mixture()), "post_attention_layernorm"));
}

// Of equal logits the first wins, so routers of zeros send every token to expert 0.
class BlankRouters final : public WeightSource {
 public:
  explicit BlankRouters(std::shared_ptr<const WeightSource> others) : others_(std::move(others)) {}
  void read(const ParameterSpec& spec, const Piece& piece, std::span<float> values) const override {
    others_->read(spec, piece, values);
    if (piece.name.ends_with(".gate.weight")) std::ranges::fill(values, 0.F);
  }

 private:
  std::shared_ptr<const WeightSource> others_;
};

TEST(Dispatch, TakesEveryTokenToOneExpert) {
  for (const char* keys :
       {"model.fsdp=true", "model.activations_checkpoint_granularity=full", "trainer.exact=true",
        "model.peft={peft_scheme: lora, lora_tuning: {target_modules: [routed_experts]}}"}) {
    braid::Run run = tiny_run(mixture(
        ranks_of(2, 2, 2, 4) + Keys{keys, "model={moe_router_topk: 1, moe_router_pre_softmax: true}"}));
    run.initial_weights = std::make_shared<BlankRouters>(run.initial_weights);
    EXPECT_EQ(FirstStep(run, {}).result.measures.at("most_expert_load"), 4) << keys;
    EXPECT_NO_THROW(verify(run, {.steps = 1, .hooks = strict_hooks()}, silent_console())) << keys;
  }
}

TEST(Dispatch, RefusesALayerThatTrainsOnlySomeRanksExperts) {
  const Keys some = mixture(
      {"model.peft={peft_scheme: selective, selective_tuning: {tunable_base_param_names: [experts.3]}}"});
  EXPECT_TRUE(verifies(some + ranks_of(2, 2, 1, 1)));
  EXPECT_TRUE(mentions(verifies(some + ranks_of(1, 1, 2, 2)).message(), {"tune all of a layer's experts"}));
}

TEST(ExpertChoice, FollowsAnotherChoiceOnlyAtANearTie) {
  ExpertChoice choice({.chosen = 2}, {});
  const std::vector<float> logits{1, 3, 0.99F, -2};
  std::vector<int32_t> chosen(2);
  choice.choose(logits, chosen);
  EXPECT_FALSE(choice.lean_to(std::vector{1, 3}, 0.02F, logits, chosen));
  EXPECT_EQ(chosen, (std::vector{1, 0}));
  EXPECT_TRUE(choice.lean_to(std::vector{2, 1}, 0.02F, logits, chosen));
  EXPECT_EQ(chosen, (std::vector{1, 2}));
}

// Documents of these lengths, each as a sample of its own.
std::vector<Sample> documents(const std::vector<int>& lengths) {
  std::vector<Sample> samples;
  int32_t next = 1;
  for (const int length : lengths) {
    std::vector<int32_t> ids(length), labels(length);
    for (int place = 0; place < length; ++place) {
      ids[place] = next;
      labels[place] = next = (7 * next + 3 + place) % 29;
    }
    samples.push_back(Sample::of(ids, labels));
  }
  return samples;
}

std::vector<Sample> packed(const std::vector<Sample>& samples) {
  Sample whole{.segment_starts = {}};
  for (const Sample& sample : samples) {
    whole.segment_starts.push_back(static_cast<int32_t>(whole.ids.size()));
    for (const auto field : {&Sample::ids, &Sample::labels, &Sample::positions})
      std::ranges::copy(sample.*field, std::back_inserter(whole.*field));
  }
  return {whole};
}

// Whether the documents, packed and cut over context ranks, give what they give apart on one rank.
testing::AssertionResult packs_alike(const std::vector<int>& lengths, int context, const Keys& keys = {}) {
  const FirstStep apart(keys, documents(lengths)),
      together(ranks_of(1, context, 1, 1) + keys, packed(documents(lengths)));
  if (std::abs(together.result.loss - apart.result.loss) > 1e-5)
    return testing::AssertionFailure()
           << "the loss is " << together.result.loss << ", not " << apart.result.loss;
  return together.has_gradients_of(apart);
}

// accelerate #4177.
TEST(ContextRanks, KeepASlidingWindow) {
  const FirstStep cut(ranks_of(1, 4, 1, 1) + Keys{"model.window_size=[4, 0]"}, documents({13}));
  EXPECT_TRUE(cut.has_gradients_of(FirstStep({"model.window_size=[4, 0]"}, documents({13}))));
  EXPECT_FALSE(cut.has_gradients_of(FirstStep(Keys(), documents({13}))));
}

// trl #6843.
TEST(ContextRanks, KeepPackedDocumentsApart) { EXPECT_TRUE(packs_alike({5, 9, 2}, 4)); }

// TransformerEngine #1930.
TEST(ContextRanks, TakeLengthsThatDivideByNothing) {
  EXPECT_TRUE(packs_alike({7}, 2));
  EXPECT_TRUE(packs_alike({7, 3, 1}, 4));
  EXPECT_TRUE(packs_alike({2}, 4));
}

// LlamaFactory #10787.
TEST(ContextRanks, ResetADeltaNetsStateBetweenDocuments) {
  EXPECT_TRUE(
      packs_alike({5, 9, 2}, 2,
                  {"model={linear_attention_freq: 3, linear_num_key_heads: 1, linear_num_value_heads: 2, "
                   "linear_key_head_dim: 6, linear_value_head_dim: 5}"}));
}

// verl #4250. The one scored token is the last of the first rank's part, and the other rank scores none.
TEST(ContextRanks, ScoreTheLabelAtACutAtItsFullWeight) {
  std::vector<Sample> samples = documents({12});
  for (int place = 0; place < 12; ++place)
    samples[0].labels[place] = place == 5 ? samples[0].ids[6] : kUnscored;
  const FirstStep one(Keys(), samples), cut(ranks_of(1, 2, 1, 1), samples);
  EXPECT_NEAR(cut.result.loss, one.result.loss, 1e-5);
  EXPECT_TRUE(cut.has_gradients_of(one));
}

// Megatron-LM #1464.
TEST(ContextRanks, GiveQueriesKeysAndValuesTheirGradientsWithFewerKeyHeadsThanRanks) {
  const Keys keys{"model={num_query_groups: 1, position_embedding_type: rope, attention_dropout: 0.2}"};
  const FirstStep one(keys), cut(ranks_of(2, 2, 1, 1) + keys);
  for (const char* part : {"q_proj", "k_proj", "v_proj"}) EXPECT_TRUE(cut.has_gradients_of(one, part));
}

}  // namespace
}  // namespace braid::test
