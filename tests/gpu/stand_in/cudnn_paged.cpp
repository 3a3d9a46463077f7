#include "tests/gpu/stand_in/cudnn_paged.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/gpu/stand_in/stand_in.h"

namespace braid::test::stand_in {
namespace {

using cuda::LibraryLayout;

// One key head of one sequence, known only by the layouts, counts and offsets that cuDNN would get.
class PagedHead {
 public:
  PagedHead(const cuda::PagedCall& call, int64_t sequence, int64_t key_head)
      : call_(call),
        shape_(call.shape),
        sequence_(sequence),
        length_(call.sequences.key_counts[sequence]),
        keys_(read_tiles(call.keys, key_head)),
        values_(read_tiles(call.values, key_head)) {}

  void attend(int64_t query, int64_t head) const {
    const int64_t own = length_ - call_.sequences.query_counts[sequence_] + query, width = shape_.head_size;
    const std::vector<double> asked = read_features(features_of(call_.query, query, head));
    std::vector<double> sums(width);
    double total = shape_.has_sinks ? std::exp(double{static_cast<const float*>(call_.sinks)[head]}) : 0;
    const int64_t split = shape_.queries <= behaviour().most_queries_that_split ? length_ / shape_.batch : -1;
    for (int64_t key = 0; key < std::ssize(keys_); ++key) {
      const bool is_seen = shape_.rules.first_key(own) <= key && key <= own;
      double score = 0;
      for (int64_t i = 0; is_seen && i < width; ++i) score += asked[i] * keys_[key][i];
      const double weight = is_seen ? std::exp(score * shape_.rules.scale_for(width)) : 0;
      total += weight;
      for (int64_t i = 0; i < width; ++i) sums[i] += weight * values_[key][i];
      if (key != split) continue;
      for (double& sum : sums) sum = static_cast<float>(BFloat16::from(static_cast<float>(sum)));
    }
    std::byte* out = features_of(call_.out, query, head);
    for (int64_t i = 0; i < width; ++i)
      write_element(shape_.dtype, out + 2 * i, behaviour().paged_output_factor * sums[i] / total);
  }

 private:
  std::byte* checked(void* tensor, int64_t elements) const {
    std::byte* first = static_cast<std::byte*>(tensor) + 2 * elements;
    demand(reinterpret_cast<uintptr_t>(first) % 16 == 0,
           "each head of paged attention is aligned to 16 bytes");
    demand_device_memory(first, 2 * shape_.head_size, "a head lies in the GPU's memory");
    return first;
  }
  std::byte* features_of(void* tensor, int64_t query, int64_t head) const {
    const LibraryLayout layout = shape_.query_layout();
    return checked(tensor,
                   call_.sequences.offsets[sequence_] + head * layout.strides[1] + query * layout.strides[2]);
  }
  std::vector<double> read_features(const std::byte* first) const {
    std::vector<double> features(shape_.head_size);
    for (int64_t i = 0; i < shape_.head_size; ++i) features[i] = read_element(shape_.dtype, first + 2 * i);
    return features;
  }

  std::vector<std::vector<double>> read_tiles(void* container, int64_t head) const {
    constexpr int64_t kKeyTile = 128;
    const LibraryLayout pages = shape_.page_layout(), table = shape_.table_layout();
    std::vector<std::vector<double>> tokens(round_up(length_, kKeyTile));
    for (int64_t key = 0; key < std::ssize(tokens); ++key) {
      const int64_t page =
          call_.sequences.table[sequence_ * table.strides[0] + key / pages.dimensions[2] * table.strides[2]];
      demand(0 <= page && page < pages.dimensions[0], "a table names only pages of its container");
      tokens[key] = read_features(checked(container, page * pages.strides[0] + head * pages.strides[1] +
                                                         key % pages.dimensions[2] * pages.strides[2]));
    }
    return tokens;
  }

  const cuda::PagedCall& call_;
  const cuda::PagedShape& shape_;
  int64_t sequence_, length_;
  std::vector<std::vector<double>> keys_, values_;
};

void check_sequences(const cuda::PagedCall& call) {
  const cuda::PagedShape& shape = call.shape;
  const auto& [offsets, query_counts, key_counts, table] = call.sequences;
  for (const auto& [array, words] : {std::pair<const void*, int64_t>{offsets, 2 * (shape.batch + 1)},
                                     {query_counts, shape.batch},
                                     {key_counts, shape.batch},
                                     {table, shape.batch * shape.table_layout().strides[0]},
                                     {call.workspace, 64}}) {
    demand(reinterpret_cast<uintptr_t>(array) % 16 == 0,
           "the arrays of paged attention are aligned to 16 bytes");
    demand_device_memory(array, 4 * words, "the arrays of paged attention lie in the GPU's memory");
  }
  if (shape.has_sinks) demand_device_memory(call.sinks, 4 * shape.heads, "the sinks lie in the GPU's memory");
  for (int64_t i = 0; i < shape.batch; ++i) {
    demand(0 <= query_counts[i] && query_counts[i] <= std::min<int64_t>(shape.queries, key_counts[i]) &&
               key_counts[i] <= shape.keys,
           "a sequence lies within its plan's dimensions");
    demand(offsets[i + 1] - offsets[i] == query_counts[i] * shape.query_layout().strides[2],
           "the ragged offsets agree with the counts of queries");
  }
}

}  // namespace

double read_element(DType dtype, const std::byte* element) {
  if (dtype == DType::Float32) return *reinterpret_cast<const float*>(element);
  return dtype == DType::BFloat16 ? static_cast<float>(*reinterpret_cast<const BFloat16*>(element))
                                  : static_cast<float>(*reinterpret_cast<const Float16*>(element));
}

void write_element(DType dtype, std::byte* element, double value) {
  const auto narrow = static_cast<float>(value);
  if (dtype == DType::Float32) *reinterpret_cast<float*>(element) = narrow;
  if (dtype == DType::BFloat16) *reinterpret_cast<BFloat16*>(element) = BFloat16::from(narrow);
  if (dtype == DType::Float16) *reinterpret_cast<Float16*>(element) = Float16::from(narrow);
}

std::string refusal_of(const cuda::PagedShape& shape) {
  const LibraryLayout pages = shape.page_layout();
  demand(size_of(shape.dtype) == 2 && shape.rules.cap == 0, "paged attention has 16 bits, and no cap");
  demand(std::has_single_bit(static_cast<uint64_t>(pages.dimensions[2])) && pages.strides[3] == 1,
         "a page has a power of two of tokens, whose features are neighbours");
  demand(
      shape.table_layout().dimensions[2] * pages.dimensions[2] == shape.keys && shape.queries <= shape.keys,
      "a table's row covers the longest sequence");
  if (shape.head_size % 8 != 0) return "the stand-in takes only head sizes that are multiples of 8";
  return shape.queries == 1 && shape.has_sinks ? "the stand-in takes no sinks with single queries" : "";
}

void attend(const cuda::PagedCall& call) {
  check_sequences(call);
  const int64_t group = call.shape.heads / call.shape.key_heads;
  for (int64_t sequence = 0; sequence < call.shape.batch; ++sequence) {
    for (int64_t key_head = 0; key_head < call.shape.key_heads; ++key_head) {
      const PagedHead shared(call, sequence, key_head);
      for (int64_t item = 0; item < call.sequences.query_counts[sequence] * group; ++item)
        shared.attend(item / group, key_head * group + item % group);
    }
  }
}

}  // namespace braid::test::stand_in
