// Takes cuDNN's place. It knows a tensor only by the dimensions, strides and offsets that braid gives cuDNN,
// and its backward pass trusts the statistics of its forward pass.
#include <algorithm>
#include <cmath>
#include <set>

#include "megatron_core/backend/cuda/fused_attention.h"
#include "tests/gpu/stand_in/cudnn_paged.h"
#include "tests/gpu/stand_in/stand_in.h"

namespace braid::test::stand_in {

AttentionCounts& attention_counts() {
  thread_local AttentionCounts counts;
  return counts;
}

}  // namespace braid::test::stand_in

namespace braid::cuda {
namespace {

using test::stand_in::attention_counts;
using test::stand_in::behaviour;
using test::stand_in::demand;
using Fault = test::stand_in::AttentionFault;

bool has_fault(Fault fault) { return behaviour().attention_fault == fault; }

bool has_empty_segment(const FusedCall& call) {
  const auto* lengths = static_cast<const int32_t*>(call.lengths);
  return call.shape.is_ragged && std::count(lengths, lengths + call.shape.batch, 0) > 0;
}

// One head of one segment of a tensor: [position, feature].
class HeadView {
 public:
  using Values = std::vector<double>;

  HeadView(const FusedCall& call, Role role, int64_t segment, int64_t head)
      : dtype_(role == kStatistics ? DType::Float32 : call.shape.dtype), layout_(call.shape.layout_of(role)) {
    const FusedShape& shape = call.shape;
    length_ = shape.is_ragged ? static_cast<const int32_t*>(call.lengths)[segment] : layout_.dimensions[2];
    const int64_t start = shape.is_ragged ? static_cast<const int64_t*>(call.offsets[role])[segment]
                                          : segment * layout_.strides[0];
    demand(head < layout_.dimensions[1] && length_ <= layout_.dimensions[2],
           "a segment lies within its plan's dimensions");
    demand(
        reinterpret_cast<uintptr_t>(call.tensors[role]) % (shape.is_ragged && role == kStatistics ? 4 : 16) ==
            0,
        "a tensor of fused attention is aligned as its plan says");
    data_ =
        static_cast<std::byte*>(call.tensors[role]) + (start + head * layout_.strides[1]) * size_of(dtype_);
    if (length_ > 0)
      test::stand_in::demand_device_memory(data_, at(length_ * width() - 1) - data_ + size_of(dtype_),
                                           "a head lies in the GPU's memory");
  }

  Values read() const {
    Values values(length_ * width());
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = test::stand_in::read_element(dtype_, at(i));
    return values;
  }

  void write(const Values& values, double factor = 1) const {
    for (int64_t i = 0; i < std::ssize(values); ++i)
      test::stand_in::write_element(dtype_, at(i), factor * values[i]);
  }

 private:
  int64_t width() const { return layout_.dimensions[3]; }
  std::byte* at(int64_t index) const {
    return data_ +
           (index / width() * layout_.strides[2] + index % width() * layout_.strides[3]) * size_of(dtype_);
  }

  DType dtype_;
  LibraryLayout layout_;
  int64_t length_;
  std::byte* data_;
};

// One key head of one segment, with all of its query heads.
class KeyHeadAttention {
 public:
  using Values = HeadView::Values;

  KeyHeadAttention(const FusedCall& call, int64_t segment, int64_t key_head)
      : call_(call),
        segment_(segment),
        width_(call.shape.head_size),
        keys_(view(kKey, key_head).read()),
        values_(view(kValue, key_head).read()),
        key_gradient_(keys_.size()),
        value_gradient_(keys_.size()) {
    const int64_t group = call.shape.heads / call.shape.key_heads;
    for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head)
      call.shape.is_backward ? backward(head) : forward(head);
    if (!call.shape.is_backward) return;
    view(kKeyGradient, key_head).write(key_gradient_, behaviour().key_gradient_factor);
    const bool is_spoilt = (has_fault(Fault::EmptySegments) && has_empty_segment(call)) ||
                           (has_fault(Fault::UnmaskedTiles) && !call.shape.is_causal);
    view(kValueGradient, key_head).write(value_gradient_, is_spoilt ? NAN : 1);
  }

 private:
  HeadView view(Role role, int64_t head) const { return {call_, role, segment_, head}; }
  int64_t length() const { return std::ssize(keys_) / width_ - call_.shape.past; }
  Range keys_of(int64_t query) const {
    const int64_t own = call_.shape.past + query;
    return {call_.shape.rules.first_key(own), call_.shape.is_causal ? own + 1 : std::ssize(keys_) / width_};
  }
  double dot(const Values& a, int64_t row, const Values& b, int64_t other) const {
    double sum = 0;
    for (int64_t i = 0; i < width_; ++i) sum += a[row * width_ + i] * b[other * width_ + i];
    return sum;
  }
  void add(Values& to, int64_t row, double factor, const Values& from, int64_t other) const {
    for (int64_t i = 0; i < width_; ++i) to[row * width_ + i] += factor * from[other * width_ + i];
  }
  double cap() const { return has_fault(Fault::Cap) ? 0 : call_.shape.rules.cap; }
  double score(const Values& queries, int64_t query, int64_t key) const {
    const double plain = dot(queries, query, keys_, key) * call_.shape.rules.scale_for(width_);
    return cap() > 0 ? cap() * std::tanh(plain / cap()) : plain;
  }
  // The factor that dropout puts on a probability.
  double kept(int64_t head, int64_t query, int64_t key) const {
    const FusedShape& shape = call_.shape;
    if (!shape.has_dropout || has_fault(Fault::DropoutMask)) return 1;
    const auto strides = shape.mask_layout().strides;
    const int64_t index = segment_ * strides[0] + head * strides[1] + query * strides[2] + key * strides[3];
    return test::stand_in::read_element(shape.dtype,
                                        static_cast<std::byte*>(call_.mask) + index * size_of(shape.dtype)) /
           call_.kept_share;
  }

  void forward(int64_t head) const {
    const Values queries = view(kQuery, head).read();
    Values out(queries.size());
    Values statistics(length());
    Values weights(keys_.size() / width_);
    for (int64_t query = 0; query < length(); ++query) {
      const Range seen = keys_of(query);
      double total = 0;
      for (int64_t key = seen.begin; key < seen.end; ++key)
        total += weights[key] = std::exp(score(queries, query, key));
      statistics[query] = std::log(total);
      for (int64_t key = seen.begin; key < seen.end; ++key)
        add(out, query, weights[key] / total * kept(head, query, key), values_, key);
    }
    view(kOut, head).write(out);
    view(kStatistics, head).write(statistics);
  }

  void backward(int64_t head) {
    const Values queries = view(kQuery, head).read();
    const Values out = view(kOut, head).read();
    const Values out_gradient = view(kOutGradient, head).read();
    const Values statistics = view(kStatistics, head).read();
    Values query_gradient(queries.size());
    for (int64_t query = 0; query < length(); ++query) {
      const double mean_slope = dot(out_gradient, query, out, query);
      const Range seen = keys_of(query);
      for (int64_t key = seen.begin; key < seen.end; ++key) {
        const double capped = score(queries, query, key), factor = kept(head, query, key);
        const double weight = std::exp(capped - statistics[query]);
        const double slope = weight * (factor * dot(out_gradient, query, values_, key) - mean_slope) *
                             (cap() > 0 ? 1 - std::pow(capped / cap(), 2) : 1) *
                             call_.shape.rules.scale_for(width_);
        add(value_gradient_, key, weight * factor, out_gradient, query);
        add(query_gradient, query, slope, keys_, key);
        add(key_gradient_, key, slope, queries, query);
      }
    }
    view(kQueryGradient, head).write(query_gradient);
  }

  const FusedCall& call_;
  int64_t segment_, width_;
  Values keys_, values_, key_gradient_, value_gradient_;
};

class ImitatedCudnn final : public FusedAttention {
 public:
  explicit ImitatedCudnn(Queue& queue) : queue_(queue) {}

  FusedPlan plan(const FusedShape& shape) override {
    if (shape.head_size % 8 != 0) return {"the stand-in takes only head sizes that are multiples of 8"};
    if (shape.is_ragged && shape.is_backward && behaviour().refuses_ragged_attention)
      return {"the stand-in refuses ragged batches"};
    if (shape.past > 0 && shape.has_dropout && shape.rules.cap == 0)
      return {"the stand-in, like cuDNN, has no dropout under a mask from the bottom right"};
    return accept(shape);
  }

  FusedPlan plan(const PagedShape& shape) override {
    const std::string refusal = test::stand_in::refusal_of(shape);
    return refusal.empty() ? accept(shape) : FusedPlan{refusal};
  }

  void run(const PagedCall& call) override {
    demand(planned_.contains(call.shape), "paged attention runs only a shape that has a plan");
    ++attention_counts().paged_calls;
    test::stand_in::enqueue(queue_.stream(), [call] {
      test::stand_in::attend(call);
      return true;
    });
  }

  void run(const FusedCall& call) override {
    demand(planned_.contains(call.shape), "fused attention runs only a shape that has a plan");
    if (call.shape.has_dropout)
      test::stand_in::demand_device_memory(call.mask, call.shape.mask_bytes(),
                                           "a mask lies in the GPU's memory");
    ++(call.shape.is_ragged ? attention_counts().ragged_calls : attention_counts().dense_calls);
    test::stand_in::enqueue(queue_.stream(), [call] {
      for (int64_t segment = 0; segment < call.shape.batch; ++segment) {
        for (int64_t head = 0; head < call.shape.key_heads; ++head)
          const KeyHeadAttention done(call, segment, head);
      }
      return true;
    });
  }

 private:
  using AnyShape = std::variant<FusedShape, PagedShape>;

  FusedPlan accept(const AnyShape& shape) {
    if (planned_.insert(shape).second) {
      ++attention_counts().plans;
      test::stand_in::await_idle_gpu();
    }
    return {"", 256};
  }

  Queue& queue_;
  std::set<AnyShape> planned_;
};

}  // namespace

std::unique_ptr<FusedAttention> make_fused_attention(Queue& queue) {
  return std::make_unique<ImitatedCudnn>(queue);
}

}  // namespace braid::cuda
