// The CUDA backend's attention to pages: its three paths, the trial that chooses, and the bits of each.
#include <algorithm>
#include <cmath>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/backend/cuda/cuda_backend.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/support/helpers.h"
#include "tests/support/matrix.h"

namespace braid::test {
namespace {

// For each pass, how many tokens each sequence takes. All sequences are beginnings of one text.
using Passes = std::vector<std::vector<int32_t>>;

class CudaPages : public testing::Test {
 protected:
  static constexpr int32_t kLength = 290;
  static constexpr AttentionLoad kPlain{DType::BFloat16, 4, 2, 8, kLength};
  static inline const Passes kAtOnce{{kLength}};
  static inline const Passes kInPieces{{3, 40}, {1, 1}, {250, 0, 5}, {1, 30, 1}, {1}, {1, 1}, {33, 2, 26}};

  ~CudaPages() override { stand_in::behaviour() = {}; }

  std::string prepare(const AttentionLoad& load, bool is_exact = false) {
    load_ = load;
    auto backend = std::make_unique<cuda::CudaBackend>();
    if (is_exact) {
      backend->matmul().make_invariant();
      backend->attention().make_invariant();
    }
    std::string path = backend->paged_attention().prepare(load, 40, 512);
    gpu_ = std::make_unique<Device>(std::move(backend));
    stand_in::attention_counts() = {};
    return path;
  }

  // Training's attention over the whole text.
  Matrix whole_on(Device& device) const {
    kernel::Attention op = attention_of(device, text(), {0, kLength});
    op.log_sum_exp = device.empty(DType::Float32, kLength, load_.heads);
    device.run(op);
    return to_matrix(device, op.out);
  }

  // The results at each position. Every sequence that reaches a position must get the same bits there.
  Matrix paged(const Passes& passes) {
    constexpr int64_t kSequences = 32, kWidth = ceil_div(kLength, kernel::PageTable::kPageTokens);
    const Tensor pages = gpu_->empty(load_.dtype, kSequences * kWidth + 1,
                                     2 * load_.key_heads * kernel::PageTable::kPageTokens * load_.head_size);
    gpu_->run(kernel::Fill{pages, NAN});
    Matrix results(kLength, load_.heads * load_.head_size);
    std::vector<int32_t> lengths(kSequences);
    std::vector<bool> is_known(kLength);
    for (const std::vector<int32_t>& counts : passes) {
      const auto table = std::make_shared<kernel::PageTable>();
      std::vector<int32_t> offsets{0}, positions, places, numbers;
      for (int32_t sequence = 0; sequence < std::ssize(counts); ++sequence) {
        if (counts[sequence] == 0) continue;
        table->pasts.push_back(lengths[sequence]);
        for (int32_t i = 0; i < counts[sequence]; ++i) {
          places.insert(places.end(), {static_cast<int32_t>(offsets.size()) - 1, lengths[sequence]});
          positions.push_back(lengths[sequence]++);
        }
        offsets.push_back(offsets.back() + counts[sequence]);
        for (int32_t page = 0; page < kWidth; ++page) {
          const bool is_used = page * kernel::PageTable::kPageTokens < lengths[sequence];
          numbers.push_back(is_used ? static_cast<int32_t>((kWidth - page) * kSequences - sequence) : 0);
        }
      }
      table->pages = gpu_->upload(numbers, kWidth);
      table->places = gpu_->upload(places, 2);
      const kernel::PagedAttention op{attention_of(*gpu_, rows_at(positions), offsets), pages, table};
      launches_ = -stand_in::call_log().launches;
      gpu_->run(op);
      launches_ += stand_in::call_log().launches;
      note(to_matrix(*gpu_, op.fresh.out), positions, results, is_known);
    }
    return results;
  }

  void expect_right_and_alike_in_any_pieces() {
    Device cpu(make_cpu_backend());
    const Matrix at_once = paged(kAtOnce);
    EXPECT_TRUE(is_near(at_once, whole_on(cpu), load_.dtype == DType::Float32 ? 1e-5 : 1e-2));
    EXPECT_TRUE(paged(kInPieces).values == at_once.values);
  }

  std::unique_ptr<Device> gpu_;
  int64_t launches_ = 0;  // of the last pass

 private:
  Matrix text() const {
    return random_matrix(kLength, (load_.heads + 2 * load_.key_heads) * load_.head_size, 1);
  }

  Matrix rows_at(const std::vector<int32_t>& positions) const {
    const Matrix all = text();
    Matrix rows(std::ssize(positions), all.columns);
    for (int64_t row = 0; row < rows.rows; ++row)
      std::ranges::copy(all.block({positions[row], positions[row] + 1}, {0, all.columns}).values,
                        &rows(row, 0));
    return rows;
  }

  static void note(const Matrix& out, const std::vector<int32_t>& positions, Matrix& results,
                   std::vector<bool>& is_known) {
    for (int64_t row = 0; row < out.rows; ++row) {
      const std::vector<double> values = out.block({row, row + 1}, {0, out.columns}).values;
      double* known = &results(positions[row], 0);
      EXPECT_TRUE(!is_known[positions[row]] || std::equal(values.begin(), values.end(), known))
          << positions[row];
      std::ranges::copy(values, known);
      is_known[positions[row]] = true;
    }
  }

  kernel::Attention attention_of(Device& device, const Matrix& rows,
                                 const std::vector<int32_t>& offsets) const {
    const Tensor packed = to_tensor(device, rows, load_.dtype);
    const Range queries{0, load_.heads * load_.head_size};
    const Range keys{queries.end, queries.end + load_.key_heads * load_.head_size};
    return {.query = packed.slice_columns(queries),
            .key = packed.slice_columns(keys),
            .value = packed.slice_columns(keys.shifted(keys.size())),
            .segment_offsets = offsets,
            .head_size = load_.head_size,
            .out = device.empty(load_.dtype, rows.rows, queries.size()),
            .rules = load_.rules,
            .sinks = load_.has_sinks ? to_tensor(device, random_matrix(load_.heads, 1, 2)) : Tensor()};
  }

  AttentionLoad load_;
};

TEST_F(CudaPages, CudnnTakesEveryPassWithPlansThatWereBuiltBeforehand) {
  EXPECT_EQ(prepare(kPlain), "cuDNN's, on pages");
  expect_right_and_alike_in_any_pieces();
  EXPECT_EQ(stand_in::attention_counts(), (stand_in::AttentionCounts{.paged_calls = 8}));

  EXPECT_TRUE(mentions(prepare({DType::Float16, 2, 1, 16, kLength, 0, false, {37, 0.3F}, true}),
                       {"cuDNN's, on pages, with no plan of its own for single tokens", "sinks"}));
  expect_right_and_alike_in_any_pieces();
  EXPECT_EQ(stand_in::attention_counts(), (stand_in::AttentionCounts{.paged_calls = 8}));
}

// Groups that divide a block's eight queries, that do not, and that exceed them; and heads of an odd size,
// and wider than shared memory holds at once.
TEST_F(CudaPages, BraidsKernelTakesAnyHeadsAndRulesInEachWarpOrder) {
  using enum stand_in::WarpOrder;
  for (const auto& [order, load, why] :
       {std::tuple{Forward, AttentionLoad{DType::Float32, 2, 2, 5, kLength}, "fp32"},
        {Backward, {DType::BFloat16, 6, 2, 8, kLength, 0, false, {20, 0.5F, 3}, true}, "soft cap"},
        {Scattered, {DType::Float16, 9, 1, 12, kLength, 0, false, {260}}, "multiples of 8"},
        {Forward, {DType::Float32, 2, 1, 267, kLength, 0, false, {}, true}, "fp32"}}) {
    stand_in::behaviour().order = order;
    EXPECT_TRUE(mentions(prepare(load), {"braid's paged kernel, since", why}));
    expect_right_and_alike_in_any_pieces();
    EXPECT_EQ(stand_in::attention_counts(), stand_in::AttentionCounts{});
  }
}

TEST_F(CudaPages, TheTrialTurnsAwayPlansThatAreWrongOrWhoseBitsDependOnTheBatch) {
  for (const auto& [behaviour, words] :
       {std::pair{stand_in::Behaviour{.paged_output_factor = 1.1F},
                  "kernel, since in a trial, cuDNN's output differs"},
        {{.most_queries_that_split = 512}, "kernel, since in a trial of cuDNN, a query has other bits"},
        {{.most_queries_that_split = 1},
         "for single tokens, since in a trial of cuDNN, a query has other bits"}}) {
    stand_in::behaviour() = behaviour;
    EXPECT_TRUE(mentions(prepare(kPlain), {words}));
    expect_right_and_alike_in_any_pieces();
  }
}

TEST_F(CudaPages, APassHasTwoLaunchesForAnyNumberOfSequences) {
  for (const DType dtype : {DType::BFloat16, DType::Float32}) {
    prepare({dtype, 4, 2, 8, kLength});
    for (const Passes& passes : {Passes{{1}}, {std::vector(32, 1)}, {{1, 70, 1, 9}}}) {
      paged(passes);
      EXPECT_EQ(launches_, 2);
    }
  }
}

TEST_F(CudaPages, ExactModeGivesEachQueryTheBitsOfTraining) {
  for (const AttentionLoad& load :
       {AttentionLoad{DType::Float32, 2, 1, 6, kLength, 0, false, {45, 0, 4}, true},
        {DType::BFloat16, 2, 2, 8, kLength}}) {
    EXPECT_TRUE(mentions(prepare(load, true), {"it has training's bits"}));
    EXPECT_TRUE(paged(kInPieces).values == whole_on(*gpu_).values);
  }
}

// The stand-in's fastest algorithm splits the sums of a small result, as real ones do.
TEST(CudaBackend, KeepsARowsBitsAmongAnyNumberOfRowsOnlyWhileAskedTo) {
  Device device(std::make_unique<cuda::CudaBackend>());
  for (const int64_t columns : {48, 77}) {
    const Tensor a = to_tensor(device, random_matrix(40, 64, 1)),
                 b = to_tensor(device, random_matrix(columns, 64, 2));
    device.scale(a, 1.2345F);
    const auto last_row_among = [&](int64_t rows) {
      const Tensor out = device.empty_logits(DType::Float32, rows, columns);
      device.run(kernel::Gemm{.a = a.slice_rows({40 - rows, 40}), .b = b, .out = out, .transpose_b = true});
      return device.download(out.slice_rows({rows - 1, rows}));
    };
    for (const bool apart : {true, false}) {
      device.backend().keep_rows_apart(apart);
      EXPECT_EQ(last_row_among(1) == last_row_among(40), apart);
    }
  }
}

}  // namespace
}  // namespace braid::test
