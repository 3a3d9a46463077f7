// Half-open integer ranges and the arithmetic of dividing them.
#pragma once

#include <cstdint>

namespace braid {

using std::int32_t;
using std::int64_t;
using std::uint64_t;

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  bool contains(int64_t index) const { return begin <= index && index < end; }
  Range shifted(int64_t offset) const { return {begin + offset, end + offset}; }
  bool operator==(const Range&) const = default;
};

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// The intersection of two ranges. Its size is zero or negative if the ranges are disjoint.
constexpr Range overlap(Range a, Range b) {
  return {a.begin > b.begin ? a.begin : b.begin, a.end < b.end ? a.end : b.end};
}

// Part `index` of [0, total) cut into `parts` consecutive ranges whose sizes differ by at most one.
constexpr Range even_part(int64_t total, int64_t parts, int64_t index) {
  return {total * index / parts, total * (index + 1) / parts};
}

// The range of `size` indices that starts at `begin`, cut short at `limit`.
constexpr Range block_at(int64_t begin, int64_t size, int64_t limit) {
  return {begin, begin + size < limit ? begin + size : limit};
}

}  // namespace braid
