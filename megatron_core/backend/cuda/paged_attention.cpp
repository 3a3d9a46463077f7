#include "megatron_core/backend/cuda/paged_attention.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/backend/cuda/blocked_attention.h"
#include "megatron_core/backend/cuda/pages.h"
#include "megatron_core/support/error.h"

namespace braid::cuda {
namespace {

constexpr const char* kOtherBits = "a query has other bits in another pass";

PagedShape kind_of_op(const kernel::Attention& op) {
  return {op.query.dtype(), op.query.columns() / op.head_size, op.key.columns() / op.head_size, op.head_size,
          op.rules,         static_cast<bool>(op.sinks)};
}

bool is_packed(const Tensor& tensor) { return tensor.contiguous() && alignment_of(tensor) >= 16; }

}  // namespace

void PagedAttention::run(const kernel::PagedAttention& op) {
  if (op.fresh.query.rows() == 0) return;
  if (matmul_.is_invariant()) return run_gathered(op);
  if (const std::optional<PagedShape> shape = choose_plan(op)) return run_fused(op, *shape);
  if (op.fresh.head_size > kLargestPagedHead)
    refuse("generating on a GPU takes heads of up to {} features, and these have {}", kLargestPagedHead,
           op.fresh.head_size);
  store_in_pages(queue_, op);
  attend_to_pages(queue_, op);
}

PagedAttention::Record& PagedAttention::record_of(const PagedShape& kind) {
  Record& record = records_[kind];
  if (kind.dtype == DType::Float32) record.refusal = "cuDNN has no fused attention in fp32";
  if (kind.rules.cap > 0) record.refusal = "its scores have a soft cap";
  return record;
}

// A plan for single queries is the faster one, but may have other bits than those for prompts.
std::optional<PagedShape> PagedAttention::choose_plan(const kernel::PagedAttention& op) {
  const PagedShape kind = kind_of_op(op.fresh);
  Record& record = record_of(kind);
  if (!record.refusal.empty()) return std::nullopt;
  const std::vector<int32_t>&offsets = op.fresh.segment_offsets, &pasts = op.table->pasts;
  int64_t queries = 0, keys = record.least_keys;
  for (size_t i = 0; i < pasts.size(); ++i) {
    queries = std::max<int64_t>(queries, offsets[i + 1] - offsets[i]);
    keys = std::max<int64_t>(keys, pasts[i] + offsets[i + 1] - offsets[i]);
  }
  const PagedShape shape = kind.sized_for(std::ssize(pasts), queries, keys);
  const bool fits = is_packed(op.pages) && op.pages.rows() <= shape.most_pages() && is_packed(op.fresh.out);
  const std::string refusal =
      fits ? verdict_on(shape, record) : "cuDNN's plans do not fit the cache's memory";
  if (refusal.empty())
    return queries == 1 && verdict_on(shape.for_single_queries(), record).empty() ? shape.for_single_queries()
                                                                                  : shape;
  if (record.least_keys > 0 && !std::exchange(record.has_told, true))
    fmt::print(stderr, "note: some attention takes braid's paged kernel, since {}\n", refusal);
  return std::nullopt;
}

const std::string& PagedAttention::verdict_on(const PagedShape& shape, Record& record) {
  if (const auto found = record.verdicts.find(shape); found != record.verdicts.end()) return found->second;
  return record.verdicts[shape] = try_plan(shape, record);
}

std::string PagedAttention::try_plan(const PagedShape& shape, Record& record) {
  const FusedPlan plan = fused_.plan(shape);
  if (!plan.refusal.empty()) return plan.refusal;
  PagedTrial trial(backend_, queue_, shape);
  PagedTrial::Results results = record.results;
  for (const int64_t sequences : {PagedTrial::kSequences, int64_t{1}}) {
    const kernel::PagedAttention fused = trial.pass(sequences, shape.queries);
    const kernel::PagedAttention plain = trial.pass(sequences, shape.queries);
    // A plan that relies on what its workspace holds then fails the trial.
    backend_.run(kernel::Fill{plan.workspace(queue_), NAN});
    run_fused(fused, shape);
    attend_to_pages(queue_, plain);
    if (std::string difference = trial.memory().difference("output", plain.fresh.out, fused.fresh.out);
        !difference.empty())
      return difference;
    if (!trial.repeats(fused, results)) return fmt::format("in a trial of cuDNN, {}", kOtherBits);
  }
  record.results = std::move(results);
  return "";
}

// The first pass has whole sequences, which the blocked path computes as it does in training.
std::string PagedAttention::try_gathered(const PagedShape& kind) {
  PagedTrial trial(backend_, queue_, kind);
  PagedTrial::Results results;
  for (const kernel::PagedAttention& op : {trial.whole_sequences(), trial.pass(PagedTrial::kSequences, 1),
                                           trial.pass(PagedTrial::kSequences, 64)}) {
    run_gathered(op);
    if (!trial.repeats(op, results)) return fmt::format("blocked, but in a trial {}", kOtherBits);
  }
  return "blocked, on gathered pages, so that it has training's bits";
}

void PagedAttention::run_fused(const kernel::PagedAttention& op, const PagedShape& shape) {
  PagedCall call = store_for_library(queue_, op, shape);
  call.workspace = fused_.plan(shape).workspace(queue_).address();
  fused_.run(call);
}

void PagedAttention::run_gathered(const kernel::PagedAttention& op) {
  store_in_pages(queue_, op);
  const std::vector<int32_t>& offsets = op.fresh.segment_offsets;
  const int64_t width = op.fresh.key.columns();
  kernel::Attention one = op.fresh;
  for (int64_t sequence = 0; sequence + 1 < std::ssize(offsets); ++sequence) {
    const Range rows{offsets[sequence], offsets[sequence + 1]};
    const int64_t past = op.table->pasts[sequence];
    const Tensor tokens = gather_pages(queue_, op, sequence, {one.rules.first_key(past), past + rows.size()});
    one.query = op.fresh.query.slice_rows(rows);
    one.key = tokens.slice_columns({0, width});
    one.value = tokens.slice_columns({width, 2 * width});
    one.out = op.fresh.out.slice_rows(rows);
    one.segment_offsets = {0, static_cast<int32_t>(rows.size())};
    run_blocked(queue_, matmul_, one);
  }
}

std::string PagedAttention::prepare(const AttentionLoad& load, int64_t sequences, int64_t tokens) {
  const PagedShape kind{load.dtype, load.heads, load.key_heads, load.head_size, load.rules, load.has_sinks};
  if (matmul_.is_invariant()) return try_gathered(kind);
  Record& record = record_of(kind);
  record.least_keys = std::max(record.least_keys, load.longest);
  std::string of_singles;
  for (const PagedShape& shape :
       kind.sizes_up_to(sequences, std::min(tokens, load.longest), record.least_keys)) {
    if (record.refusal.empty()) record.refusal = verdict_on(shape, record);
    if (!record.refusal.empty()) return "braid's paged kernel, since " + record.refusal;
    if (const std::string& verdict = verdict_on(shape.for_single_queries(), record); !verdict.empty())
      of_singles = verdict;
  }
  return of_singles.empty()
             ? "cuDNN's, on pages"
             : "cuDNN's, on pages, with no plan of its own for single tokens, since " + of_singles;
}

}  // namespace braid::cuda
