// FSDP, sparse gradients and loss scaling.
#include <cmath>

#include "megatron_core/module/host_tensors.h"
#include "tests/support/helpers.h"
#include "tests/support/tiny_run.h"
#include "training/verify/tolerance.h"

namespace braid::test {
namespace {

using Texts = std::vector<std::string>;

constexpr const char* kUntied = "model.share_embeddings_and_output_weights=false";
constexpr std::array kShardings{"model.optim.distributed=false", "model.optim.distributed=true",
                                "model={fsdp: true, fsdp_sharding_strategy: grad}", "model.fsdp=true"};

// The weights before and after the first step, and its raw gradients.
struct FirstStep {
  explicit FirstStep(const Texts& overrides)
      : run(tiny_run(overrides)),
        before(run.config.tensors()),
        after(before.tensors()),
        gradients(before.tensors()) {
    const auto rank = [&](Engine& engine, const RankContext& context) {
      engine.optimizer().write_weights(before);
      const int64_t sent = context.groups.bytes_sent(Axis::Data);
      const StepResult own =
          engine.train_step(run.training_batch(1, context.groups), 1, run.learning_rate(1));
      if (context.groups.world().rank() == 0) {
        result = own;
        data_bytes = context.groups.bytes_sent(Axis::Data) - sent;
      }
      engine.optimizer().write_weights(after);
      engine.optimizer().write_gradients(gradients);
    };
    with_engines(run, rank, {.hooks = strict_hooks()});
  }

  braid::Run run;
  HostTensors before, after, gradients;
  StepResult result;
  int64_t data_bytes = 0;
};

// fairscale #1153. With plain SGD at rate 1, the weights move by the clipped gradient.
TEST(Sharding, AtOneDataRankEveryParameterHasAGradientAndIsClipped) {
  const auto step_with = [](const char* sharding) {
    return FirstStep({sharding, "trainer={precision: bf16, gradient_clip_val: 0.1}",
                      "model.optim={name: sgd, lr: 1, weight_decay: 0}"});
  };
  const FirstStep plain = step_with(kShardings[0]);
  ASSERT_GT(plain.result.gradient_norm, 0.3);
  for (const char* sharding : kShardings) {
    const FirstStep step = step_with(sharding);
    for (const TensorError& tensor : compare_tensors(plain.gradients, step.gradients, kFloat32Tolerance))
      EXPECT_TRUE(tensor.agrees() && tensor.actual_norm > 0) << sharding << tensor.name;
    double squares = 0;
    for (const TensorError& moved : compare_tensors(step.before, step.after, {}))
      squares += moved.error * moved.error;
    EXPECT_NEAR(std::sqrt(squares), 0.1, 1e-5) << sharding;
  }
}

TEST(Sharding, LeavesAQuarterOfTheStateOnEachOfFourRanks) {
  const auto held = [](int ranks, const Texts& others) {
    Texts overrides = layout(1, ranks, 1, others);
    overrides.insert(overrides.end(), {"model={hidden_size: 128, ffn_hidden_size: 512, num_layers: 8}",
                                       "trainer.precision=bf16"});
    const braid::Run run = tiny_run(overrides);
    Pool::ByPurpose bytes{};
    with_engines(run, [&](Engine& engine, const RankContext& context) {
      take_step(engine, run, context, 1);
      if (context.groups.world().rank() == 0) bytes = context.device.pool().usage().at_peak;
    });
    const auto of = [&](Purpose purpose) { return static_cast<double>(bytes[static_cast<size_t>(purpose)]); };
    // At most two layers' weights and two layers' fp32 gradients, beside the tied embedding's gradient.
    EXPECT_LE(of(Purpose::InUse), 2 * 6 * 12 * 128 * 128 + 4 * 29 * 128);
    return of(Purpose::Weights) + of(Purpose::Gradients) + of(Purpose::OptimizerState);
  };
  const double whole = held(1, {});
  EXPECT_NEAR(held(4, {kShardings[2]}) / whole, (2 + 16.0 / 4) / 18, 0.01);
  EXPECT_NEAR(held(4, {kShardings[3]}) / whole, 0.25, 0.01);
  constexpr const char* kLora = "model.peft={peft_scheme: lora, lora_tuning: {adapter_dim: 2}}";
  EXPECT_LT(held(4, {kShardings[3], kLora}) / held(1, {kLora}), 0.3);
}

TEST(Sharding, TakesABatchThatIsTooShortForSomeDataRanks) {
  const auto loss = [](const Texts& overrides) {
    const braid::Run run = tiny_run(overrides);
    std::array<double, 2> found{};
    with_engines(run, [&](Engine& engine, const RankContext& context) {
      const double norm =
          engine.train_step(load_batch(*run.data.training, {0, 7}, 1, context.groups), 1, 0).gradient_norm;
      const double sum = engine.evaluate(load_batch(*run.data.training, {0, 4}, 1, context.groups)).loss;
      if (context.groups.world().rank() == 0) found = {norm, sum};
    });
    return found;
  };
  const auto whole = loss({"model.num_layers=4"});
  const auto cut =
      loss(layout(1, 6, 2, {"model={fsdp: true, num_layers: 4, virtual_pipeline_model_parallel_size: 2}"}));
  for (size_t i = 0; i < whole.size(); ++i) EXPECT_NEAR(cut[i] / whole[i], 1, 2e-6) << i;
}

// DeepSpeed #8772.
TEST(SparseGradients, EqualDenseOnesWhereverTheMeanIsDivided) {
  for (const char* optimizer : {kShardings[0], kShardings[1]}) {
    for (const int factor : {1, 2, 3}) {
      for (const bool prescaled : {false, true}) {
        Texts overrides =
            layout(2, 3, 1,
                   {optimizer, kUntied, "model.override_vocab_size=201",
                    fmt::format("model={{gradient_predivide_factor: {}, prescale_gradients: {}}}", factor,
                                prescaled)});
        const FirstStep dense(overrides);
        overrides.emplace_back("model.sparse_gradients=true");
        const FirstStep sparse(overrides);
        EXPECT_NE(sparse.data_bytes, dense.data_bytes);
        for (const TensorError& tensor : compare_tensors(dense.gradients, sparse.gradients, {}))
          EXPECT_EQ(tensor.error, 0) << tensor.name;
        EXPECT_TRUE(verifies(overrides, {.steps = 1}));
      }
    }
  }
}

// Only the embedding trains, so all of the data group's traffic is its gradient.
TEST(SparseGradients, SendUnderATenthOfALargeVocabulary) {
  for (const char* optimizer : {kShardings[0], kShardings[1]}) {
    const auto bytes = [&](const std::string& sparse) {
      const braid::Run run = tiny_run(layout(
          2, 2, 1,
          {optimizer, kUntied, "model.override_vocab_size=20000", "model.sparse_gradients=" + sparse}));
      VerifyOptions options;
      options.model = [](const RunConfig& config, const RankGroups& groups) {
        auto model = make_model(config, groups);
        for (Parameter* parameter : model->parameters()) {
          if (!parameter->spec().sparse) parameter->freeze();
        }
        return model;
      };
      int64_t sent = 0;
      with_engines(
          run,
          [&](Engine& engine, const RankContext& context) {
            const int64_t earlier = context.groups.bytes_sent(Axis::Data);
            engine.train_step(run.training_batch(1, context.groups), 1, 0.1);
            if (context.groups.world().rank() == 0) sent = context.groups.bytes_sent(Axis::Data) - earlier;
          },
          options);
      return sent;
    };
    EXPECT_GE(bytes("false"), 10000 * 24 * 4 / 2);
    EXPECT_LT(bytes("true") * 10, bytes("false"));
  }
}

TEST(LossScale, HalvesAfterTheHysteresisAndDoublesAfterTheInterval) {
  LossScale state{8};
  std::vector<double> scales;
  for (const char outcome : std::string_view("x.xx...x...")) {
    EXPECT_TRUE(state.record(outcome == 'x', {.growth_interval = 3, .hysteresis = 2}));
    scales.push_back(state.scale);
  }
  EXPECT_EQ(scales, (std::vector<double>{8, 8, 4, 2, 2, 2, 4, 4, 4, 4, 8}));
  EXPECT_FALSE(LossScale{1}.record(true, {.hysteresis = 1}));
}

TEST(LossScale, AnOverflowOnOneRankMakesAllSkip) {
  for (const char* sharding : kShardings) {
    const braid::Run run = tiny_run(layout(
        2, 2, 3, {sharding, "trainer.precision=16", "model={native_amp_init_scale: 64, hysteresis: 1}"}));
    HostTensors before(run.config.tensors());
    HostTensors after(before.tensors());
    with_engines(run, [&](Engine& engine, const RankContext& context) {
      engine.optimizer().write_weights(before);
      engine.wrap_actions([&](const Action& action, const std::function<void()>& take) {
        if (context.groups.world().rank() == 5 && action == Action{Action::Kind::Forward, 0})
          context.device.run(
              kernel::Fill{.out = *gradient_of(engine.model().parameters().back()), .value = INFINITY});
        take();
      });
      EXPECT_TRUE(take_step(engine, run, context, 1).skipped);
      EXPECT_EQ(engine.optimizer().updates(), 0);
      engine.optimizer().write_weights(after);
      engine.wrap_actions(nullptr);
      const StepResult next = take_step(engine, run, context, 2);
      EXPECT_FALSE(next.skipped);
      EXPECT_EQ(next.loss_scale, 32);
    });
    for (const TensorError& tensor : compare_tensors(before, after, {}))
      EXPECT_EQ(tensor.error, 0) << tensor.name;
  }
}

TEST(LossScale, IsTakenOutOfTheRawGradients) {
  const FirstStep unscaled({"trainer.precision=bf16"});
  for (const std::string scale : {"64", "4096"}) {
    const FirstStep step({"trainer.precision=16", "model.native_amp_init_scale=" + scale});
    for (const TensorError& tensor :
         compare_tensors(unscaled.gradients, step.gradients, {.relative = 3e-2, .floor = 1e-4}))
      EXPECT_TRUE(tensor.agrees()) << tensor.name;
  }
}

}  // namespace
}  // namespace braid::test
