// What full-size steps ask of a GPU. The step runs on the dry backend, and its operations go to a CUDA
// backend whose stand-in only logs them.
#include "megatron_core/backend/cuda/cuda_backend.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/support/program.h"
#include "training/engine/dry_run.h"
#include "training/plan/planned_config.h"

namespace braid::test {
namespace {

class GpuBudgets : public testing::Test {
 protected:
  ~GpuBudgets() override { stand_in::behaviour() = {}; }

  static RunConfig config_of(const std::string& source, std::vector<std::string> overrides = {}) {
    overrides.insert(overrides.end(), {"trainer.accelerator=gpu", "trainer.precision=bf16"});
    return plan::read_config(source, overrides, false, built_in_families(), silent_console());
  }

  // 32 examples of 250 tokens in one micro-batch, which to the GPU is the same as four packed samples of
  // 2048.
  RunConfig lora_on_llama_1b() const {
    folder_.write("config.json", R"({"model_type": "llama", "num_hidden_layers": 16, "hidden_size": 2048,
      "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256,
      "max_position_embeddings": 8192, "tie_word_embeddings": true})");
    return config_of(
        folder_.path(),
        {"model={global_batch_size: 32, micro_batch_size: 32}",
         "model.data.train_ds={file_names: [unread], max_seq_length: 250}",
         "model.peft={peft_scheme: lora, lora_tuning: {target_modules: [all], adapter_dim: 16}}"});
  }

  static stand_in::Log log_of(const RunConfig& config, const OperationWatcher& watcher) {
    stand_in::behaviour().only_logs = true;
    stand_in::call_log() = {};
    plan::dry_run(config, {.few_micro_batches = true}, watcher);
    return stand_in::call_log();
  }

  std::vector<stand_in::Product> products_of(const RunConfig& config) {
    const auto submit_products = [&](kernel::Operation operation) {
      if (std::holds_alternative<const kernel::Gemm*>(operation)) backend_.submit(operation);
    };
    return log_of(config, submit_products).products;
  }

  TemporaryFolder folder_;
  cuda::CudaBackend backend_;
};

TEST_F(GpuBudgets, APackedLoraStepOfLlama1BMakesUnder2000Launches) {
  ASSERT_EQ(backend_.attention().why_not_fused({DType::BFloat16, 64, 4, cuda::FusedForm::Ragged}), "");
  const int64_t launches =
      log_of(lora_on_llama_1b(), [&](kernel::Operation operation) { backend_.submit(operation); }).launches;
  RecordProperty("launches", static_cast<int>(launches));
  EXPECT_GT(launches, 16 * 7 * 6);  // each adapter has six products
  EXPECT_LT(launches, 2000);
}

TEST_F(GpuBudgets, NoLargeProductIsMisalignedOrBoundByMemory) {
  constexpr double kLarge = 1e9, kVeryLarge = 5e10;
  constexpr double kLeastFlopsPerByte = 150;  // an A100 does 153 in the time that it moves a byte
  std::vector<std::pair<std::string, RunConfig>> configs{{"LoRA", lora_on_llama_1b()}};
  for (const std::string name : {"gpt2_124m", "llama_8b", "llama_70b"})
    configs.emplace_back(name, config_of(source_path("configs/" + name + ".yaml")));
  for (const auto& [name, config] : configs) {
    int64_t large = 0, misaligned = 0, bound_by_memory = 0;
    for (const stand_in::Product& product : products_of(config)) {
      large += product.flops >= kLarge ? 1 : 0;
      misaligned += product.flops >= kLarge && !product.is_aligned ? 1 : 0;
      bound_by_memory +=
          product.flops >= kVeryLarge && product.flops < kLeastFlopsPerByte * product.bytes ? 1 : 0;
    }
    EXPECT_GT(large, 100) << name;
    EXPECT_EQ(misaligned, 0) << name;
    EXPECT_EQ(bound_by_memory, 0) << name;
  }
}

// A kernel with few blocks must have little to do, or most of an H100's 132 multiprocessors would be idle.
TEST_F(GpuBudgets, EachOperationOnManyBytesHasAKernelWithEnoughBlocks) {
  int64_t large = 0;
  log_of(config_of(source_path("configs/gpt2_124m.yaml")), [&](kernel::Operation operation) {
    const kernel::Work work = kernel::work_of(operation);
    if (work.matrix_flops > 0 || work.bytes < 1e7) return;
    std::vector<int64_t>& grids = stand_in::call_log().grids;
    grids.clear();
    backend_.submit(operation);
    ++large;
    EXPECT_GE(grids.empty() ? 132 : std::ranges::max(grids), 132)
        << std::visit([](const auto* op) { return op->kName; }, operation);
  });
  EXPECT_GT(large, 100);
}

}  // namespace
}  // namespace braid::test
