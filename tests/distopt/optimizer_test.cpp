#include <cmath>
#include <numbers>

#include "megatron_core/module/host_tensors.h"
#include "models/finalize_gradients.h"
#include "models/outline.h"
#include "parallel/comm/dry_transport.h"
#include "tests/support/helpers.h"
#include "tests/support/tiny_run.h"

namespace braid::test {
namespace {

constexpr int kUpdates = 10;
constexpr double kRate = 0.01;

// All of a source's values, asked for as if every tensor started out standard normal.
std::unique_ptr<HostTensors> whole(const Model& model, const WeightSource& source) {
  auto tensors = std::make_unique<HostTensors>(outline_of(model).tensors);
  for (const LogicalTensor& tensor : tensors->tensors()) {
    const ParameterSpec spec{.columns = tensor.columns, .is_vector = tensor.is_vector, .initializer = {0, 1}};
    source.read(spec, {tensor.name, {0, tensor.rows}, {0, tensor.columns}}, tensors->values(tensor.name));
  }
  return tensors;
}

// Ten clipped AdamW updates in double precision. Update u's gradient is RandomWeights(u).
std::map<std::string, std::vector<double>> reference_weights(const Model& model, const HostTensors& initial) {
  std::map<std::string, std::vector<double>> weights;
  std::map<std::string, std::vector<double>> firsts;
  std::map<std::string, std::vector<double>> seconds;
  for (const LogicalTensor& tensor : initial.tensors()) {
    weights[tensor.name].assign(initial.values(tensor.name).begin(), initial.values(tensor.name).end());
    firsts[tensor.name] = seconds[tensor.name] = std::vector<double>(tensor.rows * tensor.columns);
  }
  for (int update = 1; update <= kUpdates; ++update) {
    const auto gradients = whole(model, RandomWeights(update));
    double squares = 0;
    for (const LogicalTensor& tensor : initial.tensors()) {
      for (const double value : gradients->values(tensor.name)) squares += value * value;
    }
    for (const LogicalTensor& tensor : initial.tensors()) {
      for (size_t i = 0; i < weights[tensor.name].size(); ++i) {
        const double gradient = gradients->values(tensor.name)[i] * 0.5 / (std::sqrt(squares) + 1e-6);
        double& first = firsts[tensor.name][i];
        double& second = seconds[tensor.name][i];
        first = 0.9 * first + 0.1 * gradient;
        second = 0.95 * second + 0.05 * gradient * gradient;
        weights[tensor.name][i] *= 1 - kRate * (tensor.is_vector ? 0 : 0.1);
        weights[tensor.name][i] -= kRate * first / (1 - std::pow(0.9, update)) /
                                   (std::sqrt(second / (1 - std::pow(0.95, update))) + 1e-3);
      }
    }
  }
  return weights;
}

// Gives each rank raw gradients whose reductions come to `logical`.
void plant_gradients(Engine& engine, const RankContext& context, const HostTensors& logical) {
  const RankGroups& groups = context.groups;
  engine.optimizer().begin_step({});
  for (Parameter* parameter : engine.model().parameters()) {
    const ParameterSpec& spec = parameter->spec();
    const int terms = (spec.partial_gradient ? groups.tensor().size() : 1) *
                      (spec.tie_group.empty() ? 1 : groups.embedding().size());
    const float of_mean =
        2 * static_cast<float>(groups.data().rank() + 1) / static_cast<float>(groups.data().size() + 1);
    parameter->expect_contribution();
    context.device.run(
        kernel::Copy{.in = context.device.upload(read_share(logical, *parameter), parameter->columns()),
                     .out = *gradient_of(parameter),
                     .scale = of_mean / static_cast<float>(terms)});
    parameter->contribution_landed();
  }
}

class Optimizers : public testing::TestWithParam<std::tuple<std::array<int, 3>, bool, const char*>> {};

// With an epsilon this large the update depends on the gradient's scale, so a wrong norm or clip shows.
TEST_P(Optimizers, TenClippedUpdatesMatchDoublePrecisionAdamW) {
  const auto [sizes, distributed, precision] = GetParam();
  const braid::Run run = tiny_run(
      layout(sizes[0], sizes[1], sizes[2],
             {fmt::format("model.optim={{distributed: {}, betas: [0.9, 0.95], eps: 1e-3, weight_decay: 0.1}}",
                          distributed),
              fmt::format("trainer.precision={}", precision), "trainer.gradient_clip_val=0.5",
              "model.sequence_parallel=true"}));
  const auto initial = whole(run.config.model, *run.initial_weights);
  HostTensors masters(initial->tensors());
  const auto rank = [&](Engine& engine, const RankContext& context) {
    Optimizer& optimizer = engine.optimizer();
    optimizer.load(*initial);
    const Tensor squared_norm = context.device.empty(DType::Float32, 1);
    for (int update = 1; update <= kUpdates; ++update) {
      plant_gradients(engine, context, *whole(run.config.model, RandomWeights(update)));
      finalize_model_gradients(engine.plan(), context);
      optimizer.reduce_gradients();
      optimizer.measure_gradients(squared_norm);
      optimizer.update(squared_norm, kRate);
    }
    optimizer.await_weights();
    optimizer.write_weights(masters);
    context.barrier();
    // Every replica, on every axis, holds exactly the rounded masters.
    for (const Parameter* parameter : engine.model().parameters()) {
      EXPECT_EQ(parameter->dtype(), run.config.trainer.compute_type());
      const Tensor rounded =
          context.device.cast(context.device.upload(read_share(masters, *parameter)), parameter->dtype());
      EXPECT_EQ(context.device.download(*Lease(*parameter, ParameterStore::Part::Weight)),
                context.device.download(rounded))
          << parameter->name();
    }
  };
  with_engines(run, rank, {.hooks = strict_hooks()});

  for (const auto& [name, expected] : reference_weights(run.config.model, *initial)) {
    for (size_t i = 0; i < expected.size(); ++i)
      ASSERT_NEAR(masters.values(name)[i], expected[i], 1e-5) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Both, Optimizers,
                         testing::Combine(testing::Values(std::array{1, 1, 1}, std::array{1, 3, 1},
                                                          std::array{2, 4, 3}),
                                          testing::Bool(), testing::Values("32", "bf16", "16")));

TEST(Buckets, KeepUnlikeParametersApartAndLetShardsCutThroughThem) {
  Parameter first({.segments = {{"first", 100}}}, {});
  Parameter partial({.segments = {{"partial", 10}}, .partial_gradient = true}, {});
  Parameter tied({.segments = {{"tied", 10}}, .tie_group = "embedding"}, {});
  Parameter frozen({.segments = {{"frozen", 10}}, .trainable = false}, {});
  Parameter second({.segments = {{"second", 100}}}, {});
  Parameter third({.segments = {{"third", 100}}}, {});
  const auto transport = make_dry_transport(0, 3);
  const RankGroups groups(*transport, {.devices = 3});
  const auto buckets = make_buckets({&first, &partial, &tied, &frozen, &second, &third}, groups, 200);
  ASSERT_EQ(buckets.size(), 5);
  EXPECT_EQ(buckets[0].parameters, (Parameters{&first, &second}));
  EXPECT_EQ(buckets[1].parameters, Parameters{&partial});
  EXPECT_EQ(buckets[2].parameters, Parameters{&tied});
  EXPECT_EQ(buckets[3].parameters, Parameters{&frozen});
  EXPECT_EQ(buckets[4].parameters, Parameters{&third});
  EXPECT_EQ(buckets[0].size % 3, 0);
  EXPECT_LT(buckets[0].size / 3, first.size());
}

TEST(DistributedOptimizer, DividesItsStateAmongDataRanks) {
  const auto bytes_held = [](bool distributed) {
    int64_t bytes = 0;
    with_engines(tiny_run(layout(1, 4, 1,
                                 {"model.hidden_size=128", "trainer.precision=bf16",
                                  fmt::format("model.optim.distributed={}", distributed)})),
                 [&](Engine&, const RankContext& context) {
                   if (context.groups.world().rank() == 0) bytes = context.device.pool().usage().in_use;
                 });
    return static_cast<double>(bytes);
  };
  // For each parameter: 2 bytes of weight, 4 of gradient, and 12 of master and moments.
  EXPECT_NEAR(bytes_held(true) / bytes_held(false), (6 + 12.0 / 4) / 18, 0.01);
}

TEST(Optimizer, RefusesToReduceBeforeTheLastContributionHasLanded) {
  const auto rank = [](Engine& engine, const RankContext&) {
    engine.optimizer().begin_step({});
    engine.optimizer().reduce_gradients();
  };
  EXPECT_TRUE(fails([&] { with_engines(tiny_run({}), rank); }, {"completed 0 times"}));
}

TEST(LearningRate, FollowsNeMosCosineAnnealing) {
  LearningRateConfig rate{
      .peak = 1, .shape = LearningRateConfig::Shape::Cosine, .warmup_steps = 4, .minimum = 0.2};
  EXPECT_DOUBLE_EQ(rate.at(0, 104), 0.2);
  EXPECT_DOUBLE_EQ(rate.at(4, 104), 1);
  EXPECT_DOUBLE_EQ(rate.at(29, 104), 0.2 + 0.4 * (1 + std::numbers::sqrt2 / 2));
  EXPECT_DOUBLE_EQ(rate.at(54, 104), 0.6);
  rate.constant_steps = 50;
  EXPECT_DOUBLE_EQ(rate.at(1, 104), 0.25);
  EXPECT_DOUBLE_EQ(rate.at(29, 104), 0.6);
  EXPECT_DOUBLE_EQ(rate.at(80, 104), 0.2);
  EXPECT_DOUBLE_EQ((LearningRateConfig{.peak = 1, .warmup_ratio = 0.03}).at(1, 100), 0.5);
  EXPECT_DOUBLE_EQ((LearningRateConfig{.peak = 0.5}).at(70, 100), 0.5);
}

TEST(LearningRate, DecaysLinearlyOrAfterAStablePhase) {
  using Decay = LearningRateConfig::Decay;
  LearningRateConfig rate{
      .peak = 1, .shape = LearningRateConfig::Shape::Linear, .warmup_steps = 4, .minimum = 0.2};
  EXPECT_DOUBLE_EQ(rate.at(4, 104), 1);
  EXPECT_DOUBLE_EQ(rate.at(29, 104), 0.8);
  rate.shape = LearningRateConfig::Shape::WarmupStableDecay;
  EXPECT_DOUBLE_EQ(rate.at(103, 104), 1);
  rate.decay_steps = 20;
  for (const auto& [style, share] : {std::pair{Decay::Linear, 0.75},
                                     {Decay::Cosine, 0.5 + std::numbers::sqrt2 / 4},
                                     {Decay::Exponential, 2 * std::pow(0.5, 0.25) - 1},
                                     {Decay::MinusRoot, 0.5}}) {
    rate.decay_style = style;
    EXPECT_DOUBLE_EQ(rate.at(84, 104), 1);
    EXPECT_DOUBLE_EQ(rate.at(89, 104), 0.2 + 0.8 * share);
  }
}

}  // namespace
}  // namespace braid::test
