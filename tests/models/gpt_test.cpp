#include <cmath>

#include "megatron_core/module/float16_module.h"
#include "megatron_core/module/host_tensors.h"
#include "megatron_core/module/recompute.h"
#include "models/family.h"
#include "models/outline.h"
#include "parallel/layers/norm.h"
#include "tests/support/helpers.h"
#include "tests/support/tiny_run.h"

namespace braid::test {
namespace {

using Texts = std::vector<std::string>;

constexpr const char* kLlama =
    "model={normalization: rmsnorm, activation: swiglu, position_embedding_type: rope, num_query_groups: 2, "
    "bias: false}";
constexpr const char* kDropout = "model={hidden_dropout: 0.1, attention_dropout: 0.2, ffn_dropout: 0.1}";

double squares(std::span<const float> values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return sum;
}

// Along a tensor's own gradient g, the loss must change at the rate |g|.
void expect_gradients_match_finite_differences(const Texts& overrides) {
  const Run run = tiny_run(overrides);
  HostTensors gradients(run.config.method ? peft::trainable_tensors(*run.config.method)
                                          : run.config.tensors());
  with_engines(run, [&](Engine& engine, const RankContext& context) {
    HostTensors weights(logical_tensors(engine.model().parameters()));
    const auto loss = [&] { return engine.train_step(run.training_batch(1, context.groups), 1, 0).loss; };
    engine.optimizer().write_weights(weights);
    loss();
    engine.optimizer().write_gradients(gradients);
    for (const LogicalTensor& tensor : gradients.tensors()) {
      const std::span<float> values = weights.values(tensor.name);
      const std::vector<float> centre(values.begin(), values.end());
      const double norm = std::sqrt(squares(gradients.values(tensor.name)));
      const auto loss_at = [&](double distance) {
        for (size_t i = 0; i < values.size(); ++i) {
          values[i] = static_cast<float>(centre[i] + distance * gradients.values(tensor.name)[i] / norm);
        }
        engine.optimizer().load(weights);
        return loss();
      };
      const double slope = (8 * (loss_at(0.02) - loss_at(-0.02)) - (loss_at(0.04) - loss_at(-0.04))) / 0.24;
      loss_at(0);
      EXPECT_NEAR(slope, norm, 5e-3 * norm + 3e-5)
          << tensor.name;  // the second term is the fp32 loss's rounding
    }
  });
}

TEST(Gpt, Gpt2GradientsMatchFiniteDifferences) { expect_gradients_match_finite_differences({kDropout}); }

TEST(Gpt, LlamaGradientsMatchFiniteDifferences) {
  expect_gradients_match_finite_differences(
      {kLlama, kDropout, "model={qk_layernorm: true, share_embeddings_and_output_weights: false}"});
}

TEST(Gpt, AdapterAndPromptGradientsMatchFiniteDifferences) {
  for (const std::string method :
       {"lora, lora_tuning: {target_modules: [all, lm_head], adapter_dim: 3, adapter_dropout: 0.2, variant: "
        "nemo}",
        "adapter, adapter_tuning: {adapter_dim: 5, adapter_dropout: 0.2}", "ia3",
        "ptuning, p_tuning: {virtual_tokens: 4, embedding_dim: 9, bottleneck_dim: 7}"}) {
    SCOPED_TRACE(method);
    expect_gradients_match_finite_differences({kLlama, kDropout, "model.peft={peft_scheme: " + method + "}"});
  }
}

TEST(Gpt, StageQueriesAnswerAlikeThroughEveryWrapper) {
  for (const int stages : {1, 2, 3}) {
    const braid::Run run = tiny_run(layout(2, 1, stages));
    run_ranks(run.config, [&](const RankContext& context) {
      const int stage = context.groups.pipeline().rank();
      const auto expect_answers = [&](const Module& module) {
        EXPECT_EQ(module.pre_process(), stage == 0);
        EXPECT_EQ(module.post_process(), stage == stages - 1);
      };
      auto model = make_model(run.config, context.groups);
      expect_answers(*model);
      model = std::make_unique<Float16Module>(std::move(model), DType::BFloat16);
      expect_answers(*model);
      expect_answers(Recompute(std::move(model)));
    });
  }
}

TEST(Gpt, HasGpt2sParameterCountAndScaledInitialization) {
  Model gpt2;
  gpt2.resolve(1024, 50257);
  int64_t count = 0;
  for (const LogicalTensor& tensor : outline_of(gpt2).tensors) count += tensor.rows * tensor.columns;
  EXPECT_EQ(count, 124'439'808);

  braid::Run run = tiny_run({"model={hidden_size: 128, num_layers: 2}"});
  run.initial_weights = std::make_shared<RandomWeights>(1);
  HostTensors weights(run.config.tensors());
  with_engines(run, [&](Engine& engine, const RankContext&) { engine.optimizer().write_weights(weights); });
  const auto size_of_values = [&](const std::string& name) {
    const auto values = weights.values("model.layers.1." + name);
    return std::sqrt(squares(values) / static_cast<double>(values.size()));
  };
  EXPECT_NEAR(size_of_values("self_attn.q_proj.weight"), 0.02, 5e-4);
  EXPECT_NEAR(size_of_values("self_attn.o_proj.weight"), 0.01, 5e-4);
  EXPECT_EQ(size_of_values("self_attn.o_proj.bias"), 0);
  EXPECT_EQ(size_of_values("input_layernorm.weight"), 1);
}

TEST(Gpt, EachDropoutActsInTrainingAloneAndDrawsAfreshEachStep) {
  const auto losses = [](const std::string& setting) {
    const braid::Run run = tiny_run({setting});
    std::array<double, 3> found{};
    with_engines(run, [&](Engine& engine, const RankContext& context) {
      const GlobalBatch batch = run.training_batch(1, context.groups);
      found = {engine.evaluate(batch).loss / static_cast<double>(batch.counts.scored),
               engine.train_step(batch, 1, 0).loss, engine.train_step(batch, 2, 0).loss};
    });
    return found;
  };
  const double plain = losses("model.seed=1234")[1];
  for (const std::string site : {"hidden", "attention", "ffn"}) {
    const auto [evaluated, first, second] = losses("model." + site + "_dropout=0.2");
    EXPECT_EQ(evaluated, plain) << site;
    EXPECT_NE(first, plain) << site;
    EXPECT_NE(first, second) << site;
  }
}

TEST(Gpt, ExportsAsTheArchitectureThatMatches) {
  const auto type = [](const Texts& overrides) {
    return tiny_run(overrides).config.model.stored_form().family->model_type;
  };
  EXPECT_EQ(type({"model.bias=false"}), "gpt2");
  EXPECT_EQ(type({kLlama}), "llama");
  EXPECT_EQ(type({kLlama, "model.qkv_bias=true"}), "llama");
  EXPECT_EQ(type({kLlama, "model.qk_layernorm=true"}), "qwen3");
  EXPECT_EQ(type({kLlama, "model.rotary_percentage=0.7"}), "braid_gpt");
  EXPECT_EQ(type({"model.position_embedding_type=rope"}), "braid_gpt");
}

TEST(Slots, AChildThatItsOwnerCallsDirectlyCannotBeWrapped) {
  inspect_model(tiny_run({}).config.model, [](Module& model, const RankGroups& /*groups*/) {
    EXPECT_TRUE(refuses([&] { model.slots_of<Norm>().front().first->wrap<Recompute>(); },
                        {"input_layernorm", "add_child"}));
  });
}

}  // namespace
}  // namespace braid::test
