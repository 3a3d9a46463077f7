#include "megatron_core/backend/cuda/page_view.h"
#include "megatron_core/backend/cuda/pages.h"

namespace braid::cuda {

// Moves one pack of a fresh row: its keys and values to their page, and then any queries to `packed_query`.
struct PageStore {
  PageView view;
  View query, key, value, packed_query;
  int packs_in_row;

  PageStore(const kernel::PagedAttention& op, const Tensor& packed)
      : view(op),
        query(op.fresh.query),
        key(op.fresh.key),
        value(op.fresh.value),
        packed_query(packed),
        packs_in_row((2 * view.key_heads + static_cast<int>(packed.columns()) / view.head_size) *
                     view.packs_in_head()) {}

  constexpr int64_t packs() const { return int64_t{view.rows} * packs_in_row; }

  BRAID_DEVICE void operator()(int64_t pack) const {
    if (pack >= packs()) return;
    const auto row = static_cast<int>(pack / packs_in_row), in_row = static_cast<int>(pack % packs_in_row);
    const int head = in_row / view.packs_in_head(), feature = in_row % view.packs_in_head() * kPack;
    const auto in_head = [&](int number) {
      return Place{row, number * view.head_size + feature, view.count_from(feature)};
    };
    if (const int query_head = head - 2 * view.key_heads; query_head >= 0)
      return packed_query.store(in_head(query_head), query.load(in_head(query_head)));
    view.pages.store(
        view.place_of(view.sequence_of(row), view.position_of(row), head, feature),
        head < view.key_heads ? key.load(in_head(head)) : value.load(in_head(head - view.key_heads)));
  }
};

// A block describes one sequence of a PagedCall, which may be a spare one.
struct SequenceLayout {
  PageView view;
  PagedCall::Sequences out;
  int table_width;
  int64_t query_width;

  // The first row of this sequence or a later one.
  BRAID_DEVICE int first_row_of(int sequence) const {
    int low = 0, high = view.rows;
    while (low < high) {
      const int middle = (low + high) / 2;
      view.sequence_of(middle) < sequence ? low = middle + 1 : high = middle;
    }
    return low;
  }

  BRAID_DEVICE void operator()(int sequence) const {
    const int first = first_row_of(sequence), end = first_row_of(sequence + 1);
    const int length = first < end ? view.position_of(end - 1) + 1 : 0;
    const auto thread = static_cast<int>(threadIdx.x);
    if (thread == 0) {
      if (sequence == 0) out.offsets[0] = 0;
      out.offsets[sequence + 1] = end * query_width;
      out.query_counts[sequence] = end - first;
      out.key_counts[sequence] = length;
    }
    const int last = (length - 1) / kPageTokens;
    for (int page = thread; page < table_width; page += kBlock) {
      out.table[int64_t{sequence} * table_width + page] =
          length > 0 ? view.table.at<int32_t>(sequence, page < last ? page : last) : 0;
    }
    const int unused = (kPageTokens - length % kPageTokens) % kPageTokens, packs = view.packs_in_head();
    for (int pack = thread; pack < 2 * view.key_heads * unused * packs; pack += kBlock) {
      view.pages.store(view.place_of(sequence, length + pack / packs % unused, pack / packs / unused,
                                     pack % packs * kPack),
                       Pack{});
    }
  }
};

void store_in_pages(Queue& queue, const kernel::PagedAttention& op) {
  const PageStore store(op, {});
  launch(queue, store.packs(), [=] __device__() { store(global_thread()); });
}

PagedCall store_for_library(Queue& queue, const kernel::PagedAttention& op, const PagedShape& shape) {
  const Tensor query =
      queue.scratch(Queue::Scratch::Strips, shape.dtype, op.fresh.query.rows(), op.fresh.query.columns());
  // The offsets take three rows, each kind of count takes one, and the table takes the rest.
  const Tensor words =
      queue.scratch(Queue::Scratch::Partial, DType::Int32, 5 + shape.table_width(), shape.batch);
  const PagedCall call{.shape = shape,
                       .query = query.address(),
                       .keys = op.pages.address(),
                       .values = op.pages.address(0, op.pages.columns() / 2),
                       .out = op.fresh.out.address(),
                       .sinks = op.fresh.sinks.address(),
                       .sequences = {words.row<int64_t>(0), words.row<int32_t>(3), words.row<int32_t>(4),
                                     words.row<int32_t>(5)}};
  const PageStore store(op, query);
  const SequenceLayout lay_out{store.view, call.sequences, static_cast<int>(shape.table_width()),
                               query.columns()};
  const int64_t batch = shape.batch;
  launch(queue, batch * kBlock + store.packs(), [=] __device__() {
    blockIdx.x < batch ? lay_out(static_cast<int>(blockIdx.x)) : store(global_thread() - batch * kBlock);
  });
  return call;
}

Tensor gather_pages(Queue& queue, const kernel::PagedAttention& op, int64_t sequence, Range wanted) {
  const PageView view(op);
  Tensor tokens =
      queue.scratch(Queue::Scratch::Sums, op.pages.dtype(), wanted.end, 2 * op.fresh.key.columns());
  const int heads = 2 * view.key_heads;
  const View out(tokens.reshape(wanted.end * heads, view.head_size));
  for_places(queue, wanted.end * heads, view.head_size, [=] __device__(Place place) {
    const auto position = static_cast<int>(place.row / heads), head = static_cast<int>(place.row % heads);
    const Place from =
        view.place_of(static_cast<int>(sequence), position, head, static_cast<int>(place.column));
    out.store(place, position >= wanted.begin ? view.pages.load(from) : Pack{});
  });
  return tokens;
}

}  // namespace braid::cuda
