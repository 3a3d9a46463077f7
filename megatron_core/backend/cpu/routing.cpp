#include <numeric>

#include "megatron_core/backend/cpu/kernels.h"
#include "megatron_core/backend/router_math.h"

namespace braid::cpu {
namespace {

// An exponential for each expert costs as much as many elements of a vector kernel.
Loop tokens_of(const Tensor& logits, int64_t floats) {
  constexpr int64_t kCostOfExpert = 16;
  return {
      .count = logits.rows(), .cost = kCostOfExpert * logits.columns(), .buffers = 1, .buffer_size = floats};
}

}  // namespace

void run(Team& team, const kernel::ChooseExperts& op) {
  const int64_t experts = op.logits.columns();
  const Loop loop = tokens_of(op.logits, router::ChoiceRoom::scores_for(op.rule, experts));
  team.split(loop, [&](const Worker& worker, Range tokens) {
    std::vector<int32_t> places(router::ChoiceRoom::places_for(op.rule));
    for (int64_t token = tokens.begin; token < tokens.end; ++token)
      router::choose(op.rule, std::span(op.logits.row<float>(token), experts), op.bias.row<float>(0),
                     {worker.buffer(0), places.data()},
                     std::span(op.chosen.row<int32_t>(token), op.rule.chosen));
  });
}

void run(Team& team, const kernel::WeighExperts& op) {
  const router::Rows<float> logits(op.logits), slopes(op.slopes);
  team.for_each(tokens_of(op.weights, 0), [&](const Worker& /*worker*/, int64_t row) {
    const std::span weights(op.weights.row<float>(row), op.weights.columns());
    if (row >= op.chosen.rows()) return router::weigh(op.rule, nullptr, {}, weights, slopes[row]);
    router::weigh(op.rule, logits[row], std::span(op.chosen.row<int32_t>(row), op.rule.chosen), weights,
                  slopes[row]);
  });
}

void run(Team& /*team*/, const kernel::CountChoices& op) {
  for (int64_t number = 0; number < op.segments.rows(); ++number) {
    const int32_t* segment = op.segments.row<int32_t>(number);
    auto* counts = op.counts.row<float>(number);
    std::fill_n(counts, op.counts.columns(), 0.F);
    if (segment[kernel::kSegmentScored] == 0) continue;
    for (int64_t token = segment[kernel::kSegmentBegin]; token < segment[kernel::kSegmentEnd]; ++token) {
      for (const int32_t expert : std::span(op.chosen.row<int32_t>(token), op.chosen.columns()))
        ++counts[expert];
    }
  }
}

void run(Team& team, const kernel::RouterLossTerms& op) {
  const router::LossTerms terms(op);
  const router::Rows<float> gradient(op.gradient);
  std::vector<RouterLosses> of_threads(team.threads());
  const Loop loop = tokens_of(op.logits, router::LossTerms::kRoom * op.logits.columns());
  team.split(loop, [&](const Worker& worker, Range tokens) {
    RouterLosses sums = of_threads[worker.index];
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      const RouterLosses own =
          terms.of(token, op.logits.row<float>(token), worker.buffer(0), gradient[token]);
      sums = {sums.balance + own.balance, sums.z + own.z};
    }
    of_threads[worker.index] = sums;
  });
  for (const RouterLosses& sums : of_threads) {
    op.losses.row<double>(0)[0] += sums.balance;
    op.losses.row<double>(0)[1] += sums.z;
  }
}

void run(Team& /*team*/, const kernel::SortCopies& op) {
  const router::CopyNotes notes(op);
  std::vector<int32_t> next(op.offsets.size());
  for (int64_t choice = 0; choice < op.chosen.size(); ++choice) ++next[notes.expert_of(choice)];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
  std::ranges::copy(next, op.offsets.row<int32_t>(0));
  for (int64_t choice = 0; choice < op.chosen.size(); ++choice)
    notes.note(choice, next[notes.expert_of(choice)]++);
  for (int64_t row = op.chosen.rows(); row < op.copies.rows(); ++row) notes.note_no_token(row);
}

}  // namespace braid::cpu
