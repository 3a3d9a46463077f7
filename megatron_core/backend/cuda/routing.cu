// A router's logits are few beside its layer's work, so one thread takes a whole token, with the CPU's code.
#include "megatron_core/backend/cuda/column_sums.h"
#include "megatron_core/backend/router_math.h"

namespace braid::cuda {

void run(Queue& queue, const kernel::ChooseExperts& op) {
  const RouterRule rule = op.rule;
  const int64_t tokens = op.logits.rows(), experts = op.logits.columns();
  const router::Rows<float> logits(op.logits), bias(op.bias);
  const router::Rows<float> scores(queue.scratch(Queue::Scratch::Sums, DType::Float32, tokens,
                                                 router::ChoiceRoom::scores_for(rule, experts)));
  const router::Rows<int32_t> chosen(op.chosen);
  const router::Rows<int32_t> places(
      queue.scratch(Queue::Scratch::Partial, DType::Int32, tokens, router::ChoiceRoom::places_for(rule)));
  for_places(queue, tokens, 1, [=] __device__(Place token) {
    router::choose(rule, std::span(logits[token.row], experts), bias[0],
                   {scores[token.row], places[token.row]}, std::span(chosen[token.row], rule.chosen));
  });
}

void run(Queue& queue, const kernel::WeighExperts& op) {
  const RouterRule rule = op.rule;
  const int64_t tokens = op.chosen.rows(), experts = op.weights.columns();
  const router::Rows<float> logits(op.logits), weights(op.weights), slopes(op.slopes);
  const router::Rows<int32_t> chosen(op.chosen);
  for_places(queue, op.weights.rows(), 1, [=] __device__(Place place) {
    const int64_t row = place.row;
    router::weigh(rule, logits[row],
                  row < tokens ? std::span(chosen[row], rule.chosen) : std::span<int32_t>(),
                  std::span(weights[row], experts), slopes[row]);
  });
}

// A warp counts one expert in one segment.
void run(Queue& queue, const kernel::CountChoices& op) {
  const View chosen(op.chosen), segments(op.segments), counts(op.counts);
  const int64_t experts = op.counts.columns(), each = op.chosen.columns();
  for_warps(queue, op.counts.size(), [=] __device__(int64_t item) {
    const int32_t* segment = &segments.at<int32_t>(item / experts);
    const int64_t expert = item % experts,
                  end = segment[kernel::kSegmentScored] > 0 ? segment[kernel::kSegmentEnd] : 0;
    float count = 0;
    for (int64_t token = segment[kernel::kSegmentBegin] + lane(); token < end; token += kWarp) {
      for (int64_t i = 0; i < each; ++i) count += chosen.at<int32_t>(token, i) == expert ? 1.F : 0.F;
    }
    count = over_warp(Plus(), count);
    if (lane() == 0) counts.at<float>(item / experts, expert) = count;
  });
}

void run(Queue& queue, const kernel::RouterLossTerms& op) {
  const int64_t tokens = op.logits.rows();
  const router::LossTerms terms(op);
  const router::Rows<float> logits(op.logits), gradient(op.gradient);
  const router::Rows<float> room(queue.scratch(Queue::Scratch::Products, DType::Float32, tokens,
                                               router::LossTerms::kRoom * op.logits.columns()));
  const View of_tokens(queue.scratch(Queue::Scratch::Sums, DType::Float64, tokens, 2));
  for_places(queue, tokens, 1, [=] __device__(Place token) {
    const RouterLosses own = terms.of(token.row, logits[token.row], room[token.row], gradient[token.row]);
    of_tokens.at<double>(token.row, 0) = own.balance;
    of_tokens.at<double>(token.row, 1) = own.z;
  });
  add_rows_with(queue, tokens, op.losses, GridAdder(), RowsOf<GridAdder>{of_tokens});
}

// The choices, cut into chunks. An item is one expert's choices in one chunk, and items go in the order of
// the copies.
struct ChoiceChunks {
  static constexpr int64_t kLength = 1024;

  router::CopyNotes notes;
  int64_t choices, count;

  // For a whole warp. Calls visit(choice, its place among the item's), and returns the number of them.
  template <class Visit>
  BRAID_DEVICE int32_t walk(int64_t item, Visit visit) const {
    const int64_t begin = item % count * kLength, end = begin + kLength < choices ? begin + kLength : choices;
    int32_t found = 0;
    for (int64_t first = begin; first < end; first += kWarp) {
      const int64_t choice = first + lane();
      const bool is_own = choice < end && notes.expert_of(choice) == item / count;
      const unsigned lanes = __ballot_sync(kAllLanes, is_own);
      if (is_own) visit(choice, found + __popc(lanes & ((1U << lane()) - 1)));
      found += __popc(lanes);
    }
    return found;
  }
};

// A counting sort, which needs no atomics: count each item, sum the counts in one block, and place the
// copies.
void run(Queue& queue, const kernel::SortCopies& op) {
  const ChoiceChunks chunks{router::CopyNotes(op), op.chosen.size(),
                            std::max<int64_t>(1, ceil_div(op.chosen.size(), ChoiceChunks::kLength))};
  const int64_t experts = op.offsets.size() - 1, items = experts * chunks.count,
                run = ceil_div(items, kBlock);
  const int64_t tokens = op.chosen.rows(), rows = op.copies.rows();
  int32_t* starts = queue.scratch(Queue::Scratch::Partial, DType::Int32, items).row<int32_t>(0);
  int32_t* offsets = op.offsets.row<int32_t>(0);
  for_warps(queue, items, [=] __device__(int64_t item) {
    const int32_t count = chunks.walk(item, [](int64_t /*choice*/, int32_t /*place*/) {});
    if (lane() == 0) starts[item] = count;
  });
  for_blocks(queue, 1, [=] __device__(int64_t /*block*/) {
    __shared__ int32_t of_threads[kBlock];
    const int64_t begin = threadIdx.x * run, end = begin + run < items ? begin + run : items;
    int32_t sum = 0;
    for (int64_t item = begin; item < end; ++item) sum += starts[item];
    of_threads[threadIdx.x] = sum;
    __syncthreads();
    sum = 0;
    for (unsigned thread = 0; thread < threadIdx.x; ++thread) sum += of_threads[thread];
    for (int64_t item = begin; item < end; ++item) {
      if (item % chunks.count == 0) offsets[item / chunks.count] = sum;
      const int32_t count = starts[item];
      starts[item] = sum;
      sum += count;
    }
    if (threadIdx.x == 0) offsets[experts] = static_cast<int32_t>(chunks.choices);
    for (int64_t row = tokens + threadIdx.x; row < rows; row += kBlock) chunks.notes.note_no_token(row);
  });
  for_warps(queue, items, [=] __device__(int64_t item) {
    chunks.walk(item,
                [&](int64_t choice, int32_t place) { chunks.notes.note(choice, starts[item] + place); });
  });
}

}  // namespace braid::cuda
