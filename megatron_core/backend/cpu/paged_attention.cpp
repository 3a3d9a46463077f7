// Attention over pages. A sequence's one new token reads the pages where they lie. The tokens of a prompt go
// through attention.cpp, which repays its packing of the keys over many queries.
#include "megatron_core/backend/cpu/attention.h"
#include "megatron_core/backend/cpu/kernels.h"
#include "megatron_core/backend/cpu/packing.h"

namespace braid::cpu {
namespace {

static_assert(kPageTokens == LineProduct::kLines && kPageTokens % kWidestPanel == 0);

void store_in_pages(Team& team, const kernel::PagedAttention& op) {
  const kernel::Attention& fresh = op.fresh;
  const int64_t bytes = fresh.head_size * size_of(fresh.key.dtype());
  team.for_each(rows_of(fresh.key, 0), [&](const Worker& /*worker*/, int64_t row) {
    const auto* place = op.table->places.row<int32_t>(row);
    for (int64_t head = 0; head < fresh.key.columns() / fresh.head_size; ++head) {
      for (const PageHalf half : {PageHalf::Keys, PageHalf::Values}) {
        const Strided rows = page_rows(op, place[0], place[1] / kPageTokens, half, head);
        std::memcpy(rows.from(place[1] % kPageTokens, 0).first,
                    (half == PageHalf::Keys ? fresh.key : fresh.value).address(row, head * fresh.head_size),
                    bytes);
      }
    }
  });
}

// The query heads of one token that share a key head. The four stages run in order, and a stage's blocks of
// keys in any order.
class LoneQuery {
 public:
  LoneQuery(const kernel::PagedAttention& op, Terms terms, int64_t sequence, int64_t head)
      : op_(op),
        terms_(terms),
        sequence_(sequence),
        head_(head),
        group_(op.fresh.query.columns() / op.fresh.key.columns()),
        size_(op.fresh.head_size),
        keys_{origin_of(op.fresh.rules, op.table->pasts[sequence]), op.table->pasts[sequence] + 1},
        stride_(round_up(keys_.size(), kPageTokens)) {}

  int64_t elements() const { return 2 * keys_.size() * size_; }
  int64_t blocks() const { return ceil_div(keys_.end, kKeyBlock) - keys_.begin / kKeyBlock; }
  // The memory that the stages share: each head's scores, then each block's sums, then the softmax's sums.
  int64_t floats() const { return round_up(group_ * (stride_ + blocks() * size_ + 1), kRowPadding); }

  void score(const Worker& worker, int64_t block, float* memory) const {
    const Strided heads = query_heads(op_.fresh.query);
    Strided words{heads.row<float>(0), size_ * size_of(heads.dtype) / size_of(DType::Float32)};
    if (terms_ == Terms::Floats && heads.dtype != DType::Float32) {
      words = {worker.scratch(1, group_ * size_), size_};
      worker.kernels.widen(heads.dtype, heads.first, words.row<float>(0), group_ * size_);
    }
    const Range keys = keys_of(block);
    for (int64_t key = keys.begin; key < keys.end; key += kPageTokens) {
      worker.kernels.dot_lines(
          {.a = words,
           .lines = page_at(key, PageHalf::Keys),
           .next = page_in_turn((key - keys_.begin) / kPageTokens + LineMix::kGroupsAhead),
           .sums = {memory + key - keys_.begin, stride_},
           .m = group_,
           .length = size_,
           .terms = terms_});
    }
  }

  // Leaves each row of scores as the words that `mix` takes.
  void soften(const Worker& worker, float* memory) const {
    const kernel::Attention& fresh = op_.fresh;
    const int64_t length = round_up(keys_.size(), kRowPadding);
    for (int64_t i = 0; i < group_; ++i) {
      float* scores = memory + i * stride_;
      worker.kernels.scale(scores, fresh.scale(), scores, keys_.size());
      if (fresh.rules.cap > 0) worker.kernels.soft_cap(scores, fresh.rules.cap, keys_.size());
      std::fill(scores, scores + fresh.rules.first_key(keys_.end - 1) - keys_.begin, -INFINITY);
      std::fill(scores + keys_.size(), scores + length, -INFINITY);
      sums_of(blocks(), memory)[i] =
          exponentiate_scores(worker.kernels, fresh, head_ * group_ + i, scores, length).sum;
      if (terms_ == Terms::Pairs)
        worker.kernels.narrow(scores, DType::BFloat16, reinterpret_cast<std::byte*>(scores), length);
    }
  }

  void mix(const Worker& worker, int64_t block, float* memory) const {
    const Range keys = keys_of(block);
    std::array<const std::byte*, kKeyBlock / kPageTokens + LineMix::kGroupsAhead> pages{};
    for (int64_t i = 0; i < ceil_div(keys.size(), kPageTokens) + LineMix::kGroupsAhead; ++i)
      pages[i] = page_in_turn((stride_ + keys.begin - keys_.begin) / kPageTokens + i);
    worker.kernels.mix_lines(
        {.weights = {memory + (keys.begin - keys_.begin) / (terms_ == Terms::Pairs ? 2 : 1), stride_},
         .groups = pages.data(),
         .dtype = op_.pages.dtype(),
         .sums = {sums_of(block, memory), size_},
         .m = group_,
         .count = keys.size(),
         .width = size_,
         .terms = terms_});
  }

  void finish(const Worker& worker, float* memory) const {
    float* out = sums_of(0, memory);
    for (int64_t block = 1; block < blocks(); ++block)
      worker.kernels.add_scaled(sums_of(block, memory), out, 1, out, group_ * size_);
    for (int64_t i = 0; i < group_; ++i)
      worker.kernels.scale(out + i * size_, 1 / sums_of(blocks(), memory)[i], out + i * size_, size_);
    const Strided heads = query_heads(op_.fresh.out);
    worker.kernels.narrow(out, heads.dtype, heads.first, group_ * size_);
  }

  const LoneQuery* next = nullptr;  // that the same thread is likely to take

 private:
  Strided query_heads(const Tensor& tensor) const {
    return Strided(tensor).from(op_.fresh.segment_offsets[sequence_], head_ * group_ * size_);
  }
  Strided page_at(int64_t key, PageHalf half) const {
    return page_rows(op_, sequence_, key / kPageTokens, half, head_);
  }
  // The pages in the order of their use, to fetch ahead: the keys, the values, and then the next query's.
  const std::byte* page_in_turn(int64_t turn) const {
    const int64_t pages = stride_ / kPageTokens;
    if (turn >= 2 * pages)
      return next != nullptr ? next->page_in_turn(turn - 2 * pages) : page_in_turn(2 * pages - 1);
    return page_at(keys_.begin + turn % pages * kPageTokens, turn < pages ? PageHalf::Keys : PageHalf::Values)
        .first;
  }
  Range keys_of(int64_t block) const {
    return overlap(keys_, Range{0, kKeyBlock}.shifted((keys_.begin / kKeyBlock + block) * kKeyBlock));
  }
  float* sums_of(int64_t block, float* memory) const { return memory + group_ * (stride_ + block * size_); }

  const kernel::PagedAttention& op_;
  Terms terms_;
  int64_t sequence_, head_, group_, size_;
  Range keys_;
  int64_t stride_;
};

void attend_query_by_query(Team& team, const std::vector<LoneQuery>& queries, int64_t elements) {
  team.share({std::ssize(queries), elements / std::ssize(queries)}, [&](const Worker& worker, int64_t index) {
    const LoneQuery& query = queries[index];
    float* memory = worker.scratch(2, query.floats());
    for (int64_t block = 0; block < query.blocks(); ++block) query.score(worker, block, memory);
    query.soften(worker, memory);
    for (int64_t block = 0; block < query.blocks(); ++block) query.mix(worker, block, memory);
    query.finish(worker, memory);
  });
}

// For a few queries with many keys, which would otherwise leave threads idle.
void attend_stage_by_stage(Team& team, const std::vector<LoneQuery>& queries, int64_t elements) {
  std::vector<int64_t> starts{0};
  std::vector<std::pair<size_t, int64_t>> blocks;
  for (size_t i = 0; i < queries.size(); ++i) {
    starts.push_back(starts.back() + queries[i].floats());
    for (int64_t block = 0; block < queries[i].blocks(); ++block) blocks.emplace_back(i, block);
  }
  float* memory = team.shared(Team::Shared::Sums, starts.back());
  const auto for_blocks = [&](auto stage) {
    team.share({std::ssize(blocks), elements / std::ssize(blocks)}, [&](const Worker& worker, int64_t index) {
      const auto [query, block] = blocks[index];
      (queries[query].*stage)(worker, block, memory + starts[query]);
    });
  };
  const auto for_queries = [&](auto stage, int64_t cost) {
    team.share({std::ssize(queries), cost}, [&](const Worker& worker, int64_t query) {
      (queries[query].*stage)(worker, memory + starts[query]);
    });
  };
  for_blocks(&LoneQuery::score);
  for_queries(&LoneQuery::soften, queries.front().floats());
  for_blocks(&LoneQuery::mix);
  for_queries(&LoneQuery::finish, 1);
}

}  // namespace

Strided page_rows(const kernel::PagedAttention& op, int64_t sequence, int64_t page, PageHalf half,
                  int64_t head) {
  const int64_t size = op.fresh.head_size, before = half == PageHalf::Values ? op.fresh.key.columns() : 0;
  Strided rows = Strided(op.pages).from(op.table->pages.row<int32_t>(sequence)[page],
                                        (before + head * size) * kPageTokens);
  rows.stride = size;
  return rows;
}

void run(Team& team, const kernel::PagedAttention& op) {
  const kernel::Attention& fresh = op.fresh;
  store_in_pages(team, op);
  const Terms terms = terms_for(team.kernels(), fresh.query.dtype(), fresh.precision);
  const bool reads_in_place = team.kernels().dot_lines != nullptr && terms != Terms::Integers &&
                              fresh.query.dtype() != DType::Float16 &&
                              fresh.head_size % LineMix::kWidthUnit == 0;
  std::vector<int64_t> in_blocks;
  std::vector<LoneQuery> queries;
  int64_t elements = 0, blocks = 0;
  for (int64_t segment = 0; segment + 1 < std::ssize(fresh.segment_offsets); ++segment) {
    if (!reads_in_place || fresh.segment_offsets[segment + 1] - fresh.segment_offsets[segment] > 1) {
      in_blocks.push_back(segment);
      continue;
    }
    for (int64_t head = 0; head < fresh.key.columns() / fresh.head_size; ++head) {
      elements += queries.emplace_back(op, terms, segment, head).elements();
      blocks += queries.back().blocks();
    }
  }
  if (!in_blocks.empty()) attend_in_blocks(team, op, in_blocks);
  if (queries.empty()) return;
  for (size_t i = 1; i < queries.size(); ++i) queries[i - 1].next = &queries[i];
  if (std::ssize(queries) < 4 * int64_t{team.threads()} && blocks > std::ssize(queries))
    return attend_stage_by_stage(team, queries, elements);
  attend_query_by_query(team, queries, elements);
}

}  // namespace braid::cpu
