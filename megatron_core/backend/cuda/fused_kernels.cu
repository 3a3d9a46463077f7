#include "megatron_core/backend/cuda/dropout_mask.h"
#include "megatron_core/backend/cuda/fused_kernels.h"

namespace braid::cuda {

struct AttendedView {
  View out;
  float* statistics;
  int64_t segment_stride, head_stride, row_stride;
  int length;

  explicit AttendedView(const Attended& of)
      : out(of.out),
        statistics(of.statistics),
        segment_stride(of.segment_stride),
        head_stride(of.head_stride),
        row_stride(of.row_stride),
        length(static_cast<int>(of.length)) {}

  BRAID_DEVICE float& log_sum(int64_t row, int64_t head) const {
    const auto number = static_cast<int>(row);
    return statistics[number / length * segment_stride + head * head_stride + number % length * row_stride];
  }
};

BRAID_DEVICE float log_of_both(float a, float b) { return fmaxf(a, b) + log1pf(expf(-fabsf(a - b))); }

// Several threads read each statistic, so a second kernel changes them. A head is a whole number of packs.
void merge_attended(Queue& queue, const Attended& total, const Attended& more, int64_t head_size) {
  const AttendedView own(total), other(more);
  const int64_t rows = total.out.rows(), heads = total.out.columns() / head_size;
  for_places(queue, rows, total.out.columns(), [=] __device__(Place place) {
    const int64_t head = place.column / head_size;
    const float a = own.log_sum(place.row, head), b = other.log_sum(place.row, head),
                both = log_of_both(a, b);
    const float own_share = expf(a - both), other_share = expf(b - both);
    own.out.store(place, each([&](float x, float y) { return own_share * x + other_share * y; },
                              own.out.load(place), other.out ? other.out.load(place) : Pack{}));
  });
  const auto add_statistics = [=] __device__(Place place) {
    float& log_sum = own.log_sum(place.column, place.row);
    log_sum = log_of_both(log_sum, other.log_sum(place.column, place.row));
  };
  for_places(queue, heads, rows, add_statistics, 1);
}

// A sink's score has the gradient -p (out . out's gradient), where p is its probability.
void find_sink_terms(Queue& queue, const Attended& attended, const kernel::AttentionBackward& op) {
  const AttendedView whole(attended);
  const View gradient(op.out_gradient), sinks(op.forward.sinks), terms(op.sink_terms);
  const int64_t heads = op.sink_terms.columns(), head_size = op.forward.head_size;
  for_warps(queue, op.sink_terms.size(), [=] __device__(int64_t item) {
    const int64_t row = item / heads, head = item % heads;
    float product = 0;
    walk(kWarp, row, head_size, [&](Place in_head) {
      const Place place = in_head.shifted(head * head_size);
      product =
          fold(Plus(), product, each(Times(), whole.out.load(place), gradient.load(place)), place.count);
    });
    product = over_warp(Plus(), product);
    if (lane() == 0)
      terms.at<float>(row, head) = -product * expf(sinks.at<float>(head) - whole.log_sum(row, head));
  });
}

// The library may multiply by any element of a segment's mask, so those that no query sees are zeros.
void draw_mask(Queue& queue, const FusedCall& call, const kernel::Attention& op, int64_t first_query,
               int64_t first_key) {
  const FusedShape& shape = call.shape;
  const auto heads = static_cast<int>(shape.heads), length = static_cast<int>(shape.length);
  const int64_t rows = (std::ssize(op.segment_offsets) - 1) * heads * length, all_rows = op.query.rows();
  const View out(
      {{std::shared_ptr<std::byte>(), static_cast<std::byte*>(call.mask)}, shape.dtype, rows, shape.keys()});
  const MaskView mask(op.dropout);
  const int64_t first_head = op.dropout.first;
  const auto* offsets = static_cast<const int64_t*>(call.offsets[kStatistics]);
  for_places(queue, rows, shape.keys(), [=] __device__(Place place) {
    const auto number = static_cast<int>(place.row);
    const int segment = number / length / heads, head = number / length % heads;
    const int64_t start = offsets != nullptr ? offsets[segment] / heads : int64_t{segment} * length;
    const int64_t end = offsets != nullptr ? offsets[segment + 1] / heads : all_rows;
    const int64_t query = first_query + number % length, key = first_key + place.column;
    Pack kept{};
    if (start + query < end && key <= query) {
      kept = each([](float factor) { return factor > 0 ? 1.0F : 0.0F; },
                  mask.factors(start + query, first_head + head, mask.place_of(start) + key));
    }
    out.store(place, kept);
  });
}

}  // namespace braid::cuda
