// `verify` finds planted faults, also in bf16, where it has to allow for rounding.
#include "tests/support/helpers.h"
#include "tests/support/tiny_run.h"

namespace braid::test {
namespace {

// Changes the arguments of each operation of one type before it runs.
template <class Op>
class EditingBackend final : public Backend {
 public:
  EditingBackend(std::unique_ptr<Backend> inner, void (*edit)(Op&)) : inner_(std::move(inner)), edit_(edit) {}

  std::byte* reserve(int64_t bytes) override { return inner_->reserve(bytes); }
  void unreserve(std::byte* slab, int64_t bytes) noexcept override { inner_->unreserve(slab, bytes); }
  void read(const Tensor& tensor, void* host) override { inner_->read(tensor, host); }
  void write(const void* host, const Tensor& tensor) override { inner_->write(host, tensor); }
  void synchronize() override { inner_->synchronize(); }
  void submit(kernel::Operation operation) override {
    if (!std::holds_alternative<const Op*>(operation)) return inner_->submit(operation);
    Op edited = *std::get<const Op*>(operation);
    edit_(edited);
    inner_->run(edited);
  }

 private:
  std::unique_ptr<Backend> inner_;
  void (*edit_)(Op&);
};

template <class Op>
VerifyOptions with_edited(void (*edit)(Op&)) {
  return {.hooks = {.wrap_backend = [edit](std::unique_ptr<Backend> inner) {
            return std::make_unique<EditingBackend<Op>>(std::move(inner), edit);
          }}};
}

// The gradient plan is made from the parameters' specs, so a wrong spec drops a reduction.
VerifyOptions with_spec_of(const std::string& name, void (*edit)(ParameterSpec&)) {
  return {.model = [name, edit](const RunConfig& config, const RankGroups& groups) {
    auto model = make_model(config, groups);
    for (const Parameter* parameter : model->parameters()) {
      if (parameter->name() == name) edit(const_cast<ParameterSpec&>(parameter->spec()));
    }
    return model;
  }};
}

class PlantedFault : public testing::TestWithParam<std::string> {
 protected:
  static testing::AssertionResult is_found(const VerifyOptions& options,
                                           const std::vector<std::string>& parts) {
    return fails([&] { verify(run(), options, silent_console()); }, parts);
  }

  static braid::Run run() {
    return tiny_run(layout(2, 2, 2,
                           {GetParam(), "model={sequence_parallel: true, ffn_dropout: 0.1}",
                            "model.optim={distributed: true, weight_decay: 0.1}"}));
  }
};

INSTANTIATE_TEST_SUITE_P(In, PlantedFault,
                         testing::Values("trainer={precision: bf16}",
                                         "trainer={precision: bf16, exact: true}"),
                         [](const auto& instance) { return instance.index == 0 ? "Bf16" : "ExactBf16"; });

TEST_P(PlantedFault, None) { EXPECT_NO_THROW(verify(run(), {}, silent_console())); }

TEST_P(PlantedFault, OneNormsGradientIsLeftUnsummed) {
  const std::string norm = "model.layers.1.post_attention_layernorm.weight";
  EXPECT_TRUE(is_found(with_spec_of(norm, [](ParameterSpec& spec) { spec.partial_gradient = false; }),
                       {"step 1: the gradient of " + norm}));
}

TEST_P(PlantedFault, TiedEmbeddingsAreLeftUnsummed) {
  const std::string table = "model.embed_tokens.weight";
  EXPECT_TRUE(is_found(with_spec_of(table, [](ParameterSpec& spec) { spec.tie_group.clear(); }), {"step 1"}));
}

TEST_P(PlantedFault, TensorRanksShareADropoutMask) {
  EXPECT_TRUE(is_found(with_edited<kernel::Dropout>([](auto& op) { op.mask.first = 0; }),
                       {"step 1: the gradient of"}));
}

TEST_P(PlantedFault, TheLossSeedIsAQuarterTooLarge) {
  EXPECT_TRUE(is_found(with_edited<kernel::CrossEntropy>([](auto& op) { op.gradient_scale *= 1.25F; }),
                       {"step 1: the gradient of"}));
}

TEST_P(PlantedFault, TheUpdateLeavesOutWeightDecay) {
  EXPECT_TRUE(is_found(with_edited<kernel::AdamW>([](auto& op) { op.update.weight_decay = 0; }),
                       {"step 1: the update of", "in its weights"}));
}

TEST_P(PlantedFault, TheUpdateNeverCountsItsSteps) {
  EXPECT_TRUE(is_found(with_edited<kernel::AdamW>([](auto& op) { op.step = 1; }), {"step 2: the update of"}));
}

// On one rank, this model's gradients change by about 1e-4 of their norms when the weights' last bits do.
TEST(Verify, PassesInFloat32OnAModelThatMagnifiesRounding) {
  const braid::Run run = tiny_run(
      {"trainer.devices=4", "model.tensor_model_parallel_size=4",
       "model={seed: 407833, num_layers: 6, hidden_size: 26, kv_channels: 8, ffn_hidden_size: 25, "
       "override_vocab_size: 159, "
       "normalization: rmsnorm, activation: squared-relu, hidden_dropout: 0.3, attention_dropout: 0.1, "
       "ffn_dropout: 0.1, "
       "encoder_seq_length: 23, micro_batch_size: 3, global_batch_size: 18, bias: false, qkv_bias: true, "
       "attn_logit_softcapping: 2, softmax_scale: 0.4, norm_placement: after, attention_output_gate: true, "
       "qk_layernorm_across_heads: true, linear_attention_freq: 2, linear_num_key_heads: 1, "
       "linear_num_value_heads: 8, "
       "linear_key_head_dim: 7, linear_value_head_dim: 5}"});
  EXPECT_NO_THROW(verify(run, {.steps = 1}, silent_console()));
}

TEST(Verify, FollowsTheLayoutAtARoutersNearTiesAndNowhereElse) {
  const std::vector<std::string> overrides =
      layout(2, 2, 1,
             {"trainer.precision=bf16",
              "model={num_moe_experts: 16, expert_model_parallel_size: 2, moe_ffn_hidden_size: 12, "
              "encoder_seq_length: 200}"});
  testing::internal::CaptureStdout();
  Console console(stdout);
  verify(tiny_run(overrides), {.steps = 1}, console);
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStdout(), {"near tie", "verified"}));
  // Only the routers have 16 fp32 outputs. With their logits negated, tokens take the worst experts.
  const auto negate = [](kernel::Gemm& op) {
    if (op.out.columns() == 16 && op.out.dtype() == DType::Float32) op.scale = -1;
  };
  EXPECT_TRUE(
      mentions(verifies(overrides, with_edited<kernel::Gemm>(negate)).message(), {"the gradient of"}));
}

}  // namespace
}  // namespace braid::test
