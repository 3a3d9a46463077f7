#include "megatron_core/backend/cases/generation_cases.h"

#include <cmath>

namespace braid::cases {
namespace {

// The sequences' pages are dealt in turn, so that none has neighbouring ones. Two query heads share a key
// head.
void attend_over_pages(Operands& with, int64_t head_size, kernel::ScoreRules rules) {
  constexpr int64_t kTokens = kernel::PageTable::kPageTokens;
  const auto [sequences, width, prompt] = with.size;
  const int64_t pages_each = ceil_div(prompt + sequences + 4, kTokens);
  std::vector<int32_t> pages, pasts(sequences);
  for (int64_t i = 0; i < sequences * pages_each; ++i)
    pages.push_back(static_cast<int32_t>(i % pages_each * sequences + i / pages_each));
  const Tensor memory = with.workspace(sequences * pages_each, kTokens * width, with.dtype);
  with.run(kernel::Fill{memory, NAN});

  const auto pass = [&](const std::function<int64_t(int64_t sequence)>& tokens_of) {
    kernel::PageTable table{pasts, with.given(pages, pages_each)};
    std::vector<int32_t> offsets{0}, places;
    for (int32_t sequence = 0; sequence < std::ssize(pasts); ++sequence) {
      for (int64_t i = 0; i < tokens_of(sequence); ++i)
        places.insert(places.end(), {sequence, pasts[sequence]++});
      offsets.push_back(static_cast<int32_t>(places.size() / 2));
    }
    table.places = with.given(places, 2);
    const auto heads = [&](int64_t share) { return with.matrix(offsets.back(), with.size.width / share); };
    with.run(
        kernel::PagedAttention{{.query = heads(1),
                                .key = heads(2),
                                .value = heads(2),
                                .segment_offsets = offsets,
                                .head_size = head_size,
                                .out = heads(1),
                                .rules = rules,
                                .sinks = rules.cap > 0 ? with.floats(with.size.width / head_size) : Tensor()},
                               memory,
                               std::make_shared<const kernel::PageTable>(table)});
  };
  pass([&](int64_t sequence) { return with.size.depth + sequence; });
  pass([](int64_t sequence) { return sequence % 2 == 0 ? 1 : 3; });
  pass([](int64_t /*sequence*/) { return 1; });
}

}  // namespace

void paged_attention(Operands& with) {
  const int64_t head_size = with.is_strided() ? 5 : 64;
  attend_over_pages(with, head_size, {});
  attend_over_pages(with, head_size, {.window = 37, .scale = 0.2F, .cap = 2});
}

// Tokens are compared through the rows that they gather.
void sampling(Operands& with) {
  const auto [rows, vocabulary, unused] = with.size;
  const Tensor logits = with.matrix(rows, vocabulary, DType::Float32), table = with.floats(vocabulary);
  const auto show = [&](const Tensor& tokens) {
    with.run(kernel::GatherRows{table, tokens.flat(), with.floats(tokens.size())});
  };
  with.run(kernel::AdjustLogits{logits, with.given(std::vector{0, 7, 0, 8, 1, 7, 2, 100}, 2),
                                with.given(std::vector{1.5F, 0.F, 1.5F, 0.F, 1.F, 6.F, 0.5F, -1.F}, 2)});

  constexpr auto kRules = std::to_array<std::array<float, kernel::SampleTokens::kRules>>({{0, 0, 1, 0},
                                                                                          {1, 0, 1, 0},
                                                                                          {0.7F, 5, 1, 0},
                                                                                          {0.5F, 0, 0.6F, 0},
                                                                                          {1, 0, 1, 0.3F},
                                                                                          {2, 50, 0.5F, 0.1F},
                                                                                          {1, 0, 0, 0},
                                                                                          {-1, 0, 1, 0}});
  std::vector<float> rules;
  for (int64_t row = 0; row < rows; ++row)
    rules.insert(rules.end(), kRules[row % kRules.size()].begin(), kRules[row % kRules.size()].end());
  const Tensor tokens = with.integers(rows, 1, 100);
  with.run(kernel::SampleTokens{logits, with.given(rules, kernel::SampleTokens::kRules),
                                with.integers(rows, 2, INT32_MAX), tokens});
  show(tokens);

  const kernel::TopTokens top{logits, with.integers(rows, 5, 1), with.packed(rows, 5, DType::Float32)};
  with.run(top);
  show(top.tokens);
}

}  // namespace braid::cases
