// Faults that other trainers have shipped, each named for the behaviour that it protects.
#include <algorithm>
#include <cmath>

#include "models/finalize_gradients.h"
#include "parallel/pipeline/checker.h"
#include "parallel/pipeline/executor.h"
#include "tests/support/helpers.h"
#include "tests/support/tiny_run.h"
#include "training/evaluation/evaluate.h"
#include "training/verify/tolerance.h"

namespace braid::test {
namespace {

using Texts = std::vector<std::string>;

std::string distributed(bool on) { return fmt::format("model.optim.distributed={}", on); }

std::vector<float> weights_after(const Texts& overrides, int steps) {
  const Run run = tiny_run(overrides);
  HostTensors weights(run.config.tensors());
  with_engines(run, [&](Engine& engine, const RankContext& context) {
    for (int step = 1; step <= steps; ++step) take_step(engine, run, context, step);
    engine.optimizer().write_weights(weights);
  });
  std::vector<float> all;
  for (const LogicalTensor& tensor : weights.tensors())
    std::ranges::copy(weights.values(tensor.name), std::back_inserter(all));
  return all;
}

// The elements of the layernorm gradients that this rank's thread has seen all-reduced over tensor ranks.
struct NormTraffic {
  std::vector<Tensor> gradients;
  int64_t elements = 0;

  void observe(const Message& message) {
    if (message.group != "tensor" || message.operation != "all-reduce") return;
    for (const Tensor& gradient : gradients) {
      const std::byte* begin = std::max(gradient.address(), message.in.address());
      const std::byte* end =
          std::min(gradient.address() + gradient.bytes(), message.in.address() + message.in.bytes());
      elements += std::max<int64_t>(0, (end - begin) / 4);
    }
  }
};

// NeMo #9344.
TEST(LayernormGradients, AreAllReducedOnceAndByTheirOwner) {
  for (const bool is_distributed : {false, true}) {
    const Texts overrides = layout(2, 3, 2, {"model.sequence_parallel=true", distributed(is_distributed)});
    EXPECT_TRUE(verifies(overrides));

    const braid::Run run = tiny_run(overrides);
    thread_local NormTraffic* traffic = nullptr;
    const auto rank = [&](Engine& engine, const RankContext& context) {
      NormTraffic seen;
      traffic = &seen;
      float whole = 0;
      for (const Parameter* parameter : engine.model().parameters()) {
        if (parameter->name().find("norm") == std::string::npos) continue;
        seen.gradients.push_back(*gradient_of(parameter));
        whole += static_cast<float>(parameter->size());
      }
      // What the data ranks together have seen since the last call.
      const auto count = [&] {
        const Tensor sum =
            context.device.upload(std::vector{static_cast<float>(std::exchange(seen.elements, 0))});
        context.groups.data().all_reduce(sum).wait();
        return context.device.download(sum)[0];
      };
      const float once = is_distributed ? whole : 3 * whole;  // a shard on each data rank, or all on each
      take_step(engine, run, context, 1);
      EXPECT_EQ(count(), once);
      finalize_model_gradients(engine.plan(), context);
      EXPECT_EQ(count(), is_distributed ? 0 : once);
      engine.optimizer().reduce_gradients();
      EXPECT_EQ(count(), is_distributed ? once : 0);
    };
    with_engines(run, rank,
                 {.hooks = strict_hooks([](const Message& message) { traffic->observe(message); })});
  }
}

TEST(Verify, NamesTheFirstTensorThatIsReducedTwice) {
  // Doubles the model layer's all-reduces, which are the only ones of a single column.
  VerifyOptions broken;
  broken.hooks.wrap_transport = [](Transport& inner, Device& device) {
    return make_strict(inner, device, [&device](const Message& message) {
      if (message.group == "tensor" && message.operation == "all-reduce" && message.in.columns() == 1)
        device.scale(message.in, 2);
    });
  };
  EXPECT_TRUE(mentions(verifies(layout(2, 1, 1, {"model.sequence_parallel=true"}), broken).message(),
                       {"step 1", "model.layers.0.input_layernorm.weight differs"}));
}

TEST(Gradients, OfPerHeadNormsAreSummedWithoutSequenceParallelism) {
  for (const bool on : {false, true})
    EXPECT_TRUE(verifies(layout(4, 1, 1, {"model.qk_layernorm=true", distributed(on)})));
}

TEST(Gradients, OfTiedEmbeddingsAreWholeInEveryShard) {
  EXPECT_TRUE(verifies(layout(2, 3, 3, {distributed(true)})));
}

TEST(Gradients, DoNotDependOnWhereTheMeanIsDivided) {
  for (const char* setting : {"model.gradient_predivide_factor=2", "model.gradient_predivide_factor=3",
                              "model.prescale_gradients=true"}) {
    for (const bool on : {false, true}) EXPECT_TRUE(verifies(layout(1, 3, 1, {setting, distributed(on)})));
  }
}

TEST(Pipelines, TakeFewerMicroBatchesThanStagesAndALastStageWithoutLayers) {
  const Texts overrides =
      layout(1, 1, 4, {"model={num_layers: 4, global_batch_size: 2, override_vocab_size: 2001}"});
  EXPECT_EQ(tiny_run(overrides).config.model.stage_layers(4, 13).back().size(), 0);
  EXPECT_TRUE(verifies(overrides));
}

TEST(Pipelines, GiveTheSameGradientsWithWeightWorkDeferredToTheEnd) {
  for (const std::string recompute : {"null", "selective", "full"}) {
    const braid::Run run = tiny_run(layout(
        2, 1, 2, {"model.sequence_parallel=true", "model.activations_checkpoint_granularity=" + recompute}));
    Schedule schedule = one_forward_one_backward({2, 12});
    for (Actions& actions : schedule) {
      std::ranges::stable_partition(
          actions, [](Action action) { return action.kind != Action::Kind::WeightBackward; });
    }
    check_schedule(schedule, {2, 12});
    HostTensors expected(run.config.tensors());
    HostTensors deferred(expected.tensors());
    with_engines(run, [&](Engine& engine, const RankContext& context) {
      const GlobalBatch batch = run.training_batch(1, context.groups);
      engine.train_step(batch, 1, 0);
      engine.optimizer().write_gradients(expected);
      const PassOptions options{.selective_recompute = recompute == "selective",
                                .loss_seed = 1 / static_cast<float>(batch.counts.scored)};
      engine.optimizer().begin_step({});
      run_schedule(
          schedule[context.groups.pipeline().rank()],
          {engine.model(), batch.micro_batches, options, 24, context.device.zeros(DType::Float32, 1)},
          context);
      finalize_model_gradients(engine.plan(), context);
      engine.optimizer().reduce_gradients();
      engine.optimizer().write_gradients(deferred);
    });
    for (const TensorError& tensor : compare_tensors(expected, deferred, kFloat32Tolerance)) {
      EXPECT_TRUE(tensor.agrees()) << tensor.name;
    }
  }
}

// Only the middle stage's MLP trains, behind a frozen embedding and under full recompute.
TEST(FrozenParameters, HaveNoGradientAndNeverChange) {
  VerifyOptions options{.hooks = strict_hooks()};
  options.model = [](const RunConfig& config, const RankGroups& groups) {
    auto model = make_model(config, groups);
    for (Parameter* parameter : model->parameters()) {
      if (!parameter->name().starts_with("model.layers.1.mlp")) parameter->freeze();
    }
    return model;
  };
  const Texts overrides = layout(
      2, 2, 3,
      {"model={sequence_parallel: true, activations_checkpoint_granularity: full}", distributed(true)});
  EXPECT_TRUE(verifies(overrides, options));

  const braid::Run run = tiny_run(overrides);
  const auto rank = [&](Engine& engine, const RankContext& context) {
    EXPECT_EQ(engine.plan().size(), context.groups.pipeline().rank() == 1 ? 1 : 0);
    take_step(engine, run, context, 1);
    for (const Parameter* parameter : engine.model().parameters()) {
      const bool unchanged = context.device.download(*Lease(*parameter, ParameterStore::Part::Weight)) ==
                             read_share(*run.initial_weights, *parameter);
      EXPECT_NE(unchanged, is_trainable(parameter)) << parameter->name();
      EXPECT_EQ(static_cast<bool>(*gradient_of(parameter)), is_trainable(parameter));
    }
  };
  with_engines(run, rank, options);
}

TEST(Loss, IsAMeanOverTokensHoweverTheBatchIsCut) {
  const auto results = [](const Texts& overrides) {
    const braid::Run run = tiny_run(overrides);
    std::array<double, 3> found{};
    with_engines(run, [&](Engine& engine, const RankContext& context) {
      const double validation = evaluate(engine, run, {}, silent_console()).loss;
      const StepResult step = take_step(engine, run, context, 1);
      if (context.groups.world().rank() == 0) found = {validation, step.loss, step.gradient_norm};
    });
    return found;
  };
  // 1000 validation samples end with a batch of 4, which leaves some of the 6 data ranks without any.
  const auto whole = results({"model.micro_batch_size=12"});
  const auto cut = results(layout(1, 6, 2));
  for (size_t i = 0; i < whole.size(); ++i) EXPECT_NEAR(cut[i] / whole[i], 1, 2e-6) << i;
}

TEST(Weights, SurviveABatchWithNothingToScoreAndANonFiniteGradient) {
  const braid::Run run = tiny_run(layout(2, 2, 2, {distributed(true)}));
  with_engines(run, [&](Engine& engine, const RankContext& context) {
    const Sample sample = Sample::of({1, 2}, {kUnscored, kUnscored});
    const StepResult empty =
        engine.train_step({.micro_batches = {make_micro_batch({&sample, 1}, 0, 2)}}, 1, 0.1);
    EXPECT_EQ(empty.loss, 0);
    EXPECT_EQ(empty.gradient_norm, 0);

    const Parameters parameters = engine.model().parameters();
    if (context.groups.world().rank() == 5)
      context.device.run(kernel::Fill{.out = *gradient_of(parameters.front()), .value = NAN});
    const Tensor squared_norm = context.device.empty(DType::Float32, 1);
    engine.optimizer().reduce_gradients();
    engine.optimizer().measure_gradients(squared_norm);
    engine.optimizer().update(squared_norm, 0.1);
    engine.optimizer().await_weights();
    for (const Parameter* parameter : parameters) {
      EXPECT_EQ(context.device.download(*Lease(*parameter, ParameterStore::Part::Weight)),
                read_share(*run.initial_weights, *parameter));
    }
  });
}

TEST(Weights, HaveTheSameBitsWithAndWithoutO2OrRecompute) {
  const auto trained = [](const std::string& setting) {
    return weights_after(
        layout(2, 2, 2, {"trainer.precision=bf16", "model={hidden_dropout: 0.1, ffn_dropout: 0.1}", setting}),
        3);
  };
  const std::vector<float> with_o2 = trained("model.megatron_amp_O2=true");
  EXPECT_TRUE(trained("model.megatron_amp_O2=false") == with_o2);
  EXPECT_TRUE(trained("model.activations_checkpoint_granularity=selective") == with_o2);
  EXPECT_TRUE(trained("model.activations_checkpoint_granularity=full") == with_o2);
}

TEST(Memory, StopsGrowingAndShrinksWithRecompute) {
  const auto activation_peak = [](const std::string& recompute) {
    const braid::Run run =
        tiny_run({"model={num_layers: 8, hidden_size: 32, ffn_hidden_size: 128, encoder_seq_length: 200, "
                  "micro_batch_size: 12}",
                  "model.activations_checkpoint_granularity=" + recompute});
    double peak = 0;
    with_engines(run, [&](Engine& engine, const RankContext& context) {
      const Pool::Usage& usage = context.device.pool().usage();
      const int64_t resting = usage.in_use;
      const GlobalBatch batch = run.training_batch(1, context.groups);
      engine.train_step(batch, 1, 0);
      const int64_t reserved = usage.reserved;
      for (int step = 2; step <= 4; ++step) engine.train_step(batch, step, 0);
      EXPECT_EQ(usage.reserved, reserved);
      EXPECT_EQ(usage.in_use, resting);
      peak = static_cast<double>(usage.peak - resting);
    });
    return peak;
  };
  const double plain = activation_peak("null");
  EXPECT_LT(activation_peak("selective"), 0.72 * plain);
  EXPECT_LT(activation_peak("full"), 0.25 * plain);
}

}  // namespace
}  // namespace braid::test
