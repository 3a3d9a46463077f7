// What a layer of experts asks of a GPU, and the guard on CUTLASS, on the stand-in.

#include "tests/gpu/gpu_hooks.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/support/helpers.h"
#include "tests/support/program.h"
#include "tests/support/tiny_run.h"

namespace braid::test {
namespace {

using ExpertKeys = std::vector<std::string>;

class GpuExperts : public ProgramTest {
 protected:
  GpuExperts() { setenv("TMPDIR", folder.path().c_str(), 1); }
  ~GpuExperts() override {
    unsetenv("TMPDIR");
    stand_in::behaviour() = {};
  }

  static ExpertKeys mixture(int experts, int layers, ExpertKeys keys) {
    keys.insert(
        keys.begin(),
        {"trainer.precision=bf16",
         fmt::format(
             "model={{num_moe_experts: {}, num_layers: {}, hidden_size: 16, num_attention_heads: 2, "
             "num_query_groups: 2, activation: swiglu, moe_ffn_hidden_size: 16, moe_aux_loss_coeff: 0.1, "
             "global_batch_size: 2, micro_batch_size: 1}}",
             experts, layers)});
    return keys;
  }

  static std::string lora(const std::string& settings, const char* scheme = "lora") {
    return fmt::format("model.peft={{peft_scheme: {}, lora_tuning: {{adapter_dim: 8, {}}}}}", scheme,
                       settings);
  }

  struct Counts {
    int64_t launches = 0, waits = 0, in_library = 0;
  };

  // Of rank 0's forward and backward passes in one step. An earlier step has run the libraries' trials.
  static Counts counts_of(const ExpertKeys& keys, const RankHooks& hooks = gpu_hooks()) {
    const braid::Run run = tiny_run(keys);
    Counts counts;
    const auto rank = [&](Engine& engine, const RankContext& context) {
      engine.start(*run.initial_weights, run.outlook(run.length.samples_of(1)));
      take_step(engine, run, context, 1);
      engine.wrap_actions([&](const Action& /*action*/, const std::function<void()>& act) {
        const stand_in::Log before = stand_in::call_log();
        const int64_t waits = stand_in::host_synchronizations();
        act();
        if (context.groups.world().rank() != 0) return;
        counts.launches += stand_in::call_log().launches - before.launches;
        counts.in_library += stand_in::call_log().grouped_products - before.grouped_products;
        counts.waits += stand_in::host_synchronizations() - waits;
      });
      take_step(engine, run, context, 1);
    };
    with_engines(run, rank, {.hooks = hooks});
    return counts;
  }
};

TEST_F(GpuExperts, LaunchAsMuchFor128AsFor8AndNeverWait) {
  for (const ExpertKeys& keys :
       std::vector<ExpertKeys>{{},
                               {"model={moe_router_score_function: sigmoid, moe_router_enable_expert_bias: "
                                "true, moe_router_num_groups: 2, "
                                "moe_router_group_topk: 1}"},
                               {lora("adapter_dropout: 0.1")},
                               {lora("use_dora: true, dora_on_experts: true", "qlora")},
                               {"model.peft={peft_scheme: ia3, ia3_tuning: {routed_experts: true}}"}}) {
    SCOPED_TRACE(testing::PrintToString(keys));
    const Counts few = counts_of(mixture(8, 1, keys)), many = counts_of(mixture(128, 1, keys));
    EXPECT_EQ(many.launches, few.launches);
    EXPECT_EQ(many.in_library, few.in_library);
    EXPECT_GT(few.in_library, 0);
    EXPECT_EQ(few.waits + many.waits, 0);
  }
}

TEST_F(GpuExperts, LaunchAsMuchFor128AsFor8InExactMode) {
  const Counts few = counts_of(mixture(8, 1, {"trainer.exact=true"}), exact_gpu_hooks());
  const Counts many = counts_of(mixture(128, 1, {"trainer.exact=true"}), exact_gpu_hooks());
  EXPECT_EQ(many.launches, few.launches);
  EXPECT_EQ(few.in_library + few.waits + many.waits, 0);
}

// Each of the two ranks has one micro-batch.
TEST_F(GpuExperts, WaitOnceInEachLayerWithExpertRanks) {
  const ExpertKeys ranks = layout(1, 2, 1, {"model.expert_model_parallel_size=2"});
  const Counts few = counts_of(mixture(8, 2, ranks)), many = counts_of(mixture(128, 2, ranks));
  EXPECT_EQ(few.waits, 2);
  EXPECT_EQ(many.waits, 2);
  EXPECT_EQ(many.launches, few.launches);
}

TEST_F(GpuExperts, TrainThroughCutlassAsTheCpuDoes) {
  for (const std::string& keys :
       {std::string("model.megatron_amp_O2=false"),
        lora("use_dora: true, dora_on_experts: true, adapter_dropout: 0.2", "qlora")}) {
    EXPECT_TRUE(verifies(mixture(4, 1, layout(2, 2, 1, {"model.expert_model_parallel_size=2", keys})),
                         {.steps = 1, .hooks = gpu_hooks()}))
        << keys;
  }
}

TEST_F(GpuExperts, SayWhichKernelMultipliesAndWhy) {
  const auto words = [](const stand_in::Behaviour& behaviour, DType dtype) {
    stand_in::behaviour() = behaviour;
    return cuda::CudaBackend().grouped_matmul().prepare(dtype);
  };
  EXPECT_TRUE(mentions(words({}, DType::Float16), {"grouped by CUTLASS"}));
  EXPECT_TRUE(mentions(words({}, DType::Float32), {"own kernel", "only 16-bit"}));
  EXPECT_TRUE(
      mentions(words({.grouped_factor = 1.1F}, DType::BFloat16), {"own kernel", "CUTLASS's product"}));
  EXPECT_TRUE(
      mentions(words({.lone_row_factor = 1.01F}, DType::BFloat16), {"own kernel", "other bits alone"}));
}

TEST_F(GpuExperts, LeaveAWrongLibraryOut) {
  stand_in::behaviour().grouped_factor = 2;
  EXPECT_EQ(counts_of(mixture(4, 1, {})).in_library, 0);
}

TEST_F(GpuExperts, ConvertALargeStackAFewMatricesAtATime) {
  Device device(std::make_unique<cuda::CudaBackend>());
  auto& backend = dynamic_cast<cuda::CudaBackend&>(device.backend());
  const auto normal = [&](int64_t rows, int64_t columns) {
    std::vector<float> values(rows * columns);
    fill_normal({static_cast<uint64_t>(rows)}, {}, 1, values);
    return device.upload(values, columns);
  };
  const Tensor offsets = device.upload(std::vector{0, 70, 70, 71, 140, 150}), stack = normal(5, 64);
  for (const DType dtype : {DType::BFloat16, DType::Float32}) {
    const auto product = [&](int64_t bytes) {
      const kernel::Gemm op{.a = device.cast(normal(150, 8), dtype),
                            .b = dtype == DType::Float32 ? device.cast(stack, DType::BFloat16) : stack,
                            .out = device.zeros(dtype, 150, 8),
                            .accumulate = true};
      cuda::GroupedMatmul(backend, backend.queue(), backend.matmul(), bytes).run({op, offsets});
      return device.download(op.out);
    };
    EXPECT_EQ(product(256), product(1 << 20));
  }
}

}  // namespace
}  // namespace braid::test
