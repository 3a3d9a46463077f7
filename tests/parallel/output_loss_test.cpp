#include "parallel/layers/output_loss.h"

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "parallel/comm/threads/thread_transport.h"
#include "parallel/layers/embedding.h"
#include "tests/support/reference.h"

namespace braid::test {
namespace {

constexpr int64_t kVocabulary = 23;
constexpr int64_t kWidth = 7;
constexpr int64_t kRows = 12;

TEST(OutputLoss, MatchesItsFormulaAndFiniteDifferencesInChunksOverRanks) {
  const Sample sample = Sample::of(std::vector<int32_t>(kRows),
                                   {0, 22, kUnscored, 7, 8, kUnscored, 15, 14, 3, 22, kUnscored, 11});
  const MicroBatch batch = make_micro_batch({&sample, 1}, 0, 1);
  Matrix hidden = random_matrix(kRows, kWidth, 1);
  Matrix weight = random_matrix(kVocabulary, kWidth, 2);
  const auto seeded_loss = [&] {
    return reference::cross_entropy(reference::product(hidden, weight.transposed()), batch) / 4;
  };
  const double loss = 4 * seeded_loss();
  const Matrix hidden_gradient = finite_differences(hidden, seeded_loss);
  const Matrix weight_gradient = finite_differences(weight, seeded_loss);

  const auto check = [&](Device& device, const RankGroups& groups, DType dtype, int64_t logits_per_chunk) {
    Parameter table(vocabulary_table({.name = "head", .rows = kVocabulary, .width = kWidth}),
                    groups.tensor_share());
    const Range tokens = table.pieces().front().rows;
    const Range rows = groups.resident_rows(kRows);
    PlainStore store(device);
    store.add(table, weight.block(tokens, {0, kWidth}));
    Pass pass(device, batch, {.dtype = dtype, .loss_seed = 0.25});
    const Variable input{to_tensor(device, hidden.block(rows, {0, kWidth}), dtype), Gradient::wanted()};

    OutputLoss output("head", table, groups, logits_per_chunk);
    EXPECT_NEAR(device.download(output.forward(pass, input).value)[0] / loss, 1, 1e-6);
    pass.tape().backward(Tape::WeightGradients::Deferred);
    const double tolerance = dtype == DType::Float32 ? 2e-6 : 6e-3;
    EXPECT_TRUE(is_near(to_matrix(device, input.gradient.take()), hidden_gradient.block(rows, {0, kWidth}),
                        tolerance));
    EXPECT_TRUE(is_near(to_matrix(device, *gradient_of(&table)), weight_gradient.block(tokens, {0, kWidth}),
                        tolerance));
  };
  for (const int ranks : {1, 3, 4}) {
    run_on_threads({.ranks = ranks}, [&](Transport& transport) {
      const RankGroups groups(transport,
                              {.devices = ranks, .tensor_size = ranks, .sequence_parallel = ranks == 3});
      for (const std::string& instruction_set : cpu_instruction_sets()) {
        Device device(make_cpu_backend({.instruction_set = instruction_set}));
        check(device, groups, DType::Float32, kLogitsPerChunk);
        check(device, groups, DType::Float32,
              15);  // two rows for a share of 7 tokens, and one for a share of 8
        check(device, groups, DType::BFloat16, 50);
      }
    });
  }
}

TEST(OutputLoss, HoldsOneChunkOfLogitsAtATime) {
  run_on_threads({}, [](Transport& transport) {
    const RankGroups groups(transport, {});
    Device device(make_cpu_backend());
    const Sample sample = Sample::of(std::vector<int32_t>(512), std::vector<int32_t>(512));
    const MicroBatch batch = make_micro_batch({&sample, 1}, 0, 1);
    Parameter table(vocabulary_table({.name = "head", .rows = 1000, .width = 2}), {});
    PlainStore store(device);
    store.add(table, Matrix(1000, 2));
    Pass pass(device, batch, {});
    OutputLoss("head", table, groups, 16'000).forward(pass, {device.zeros(DType::Float32, 512, 2)});
    EXPECT_LT(device.pool().usage().peak, 512 * 1000 * 4 / 16);
  });
}

}  // namespace
}  // namespace braid::test
