// How long a run's samples are, in tokens. A run sizes its micro-batches by this.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <queue>
#include <vector>

namespace braid {

class SampleLengths {
 public:
  // The largest micro-batch that is ever derived from lengths.
  static constexpr int64_t kMostSamples = 1024;

  void add(int64_t length) {
    ++samples_;
    tokens_ += length;
    if (std::ssize(longest_) == kMostSamples && length <= longest_.top()) return;
    longest_.push(length);
    if (std::ssize(longest_) > kMostSamples) longest_.pop();
  }

  bool empty() const { return samples_ == 0; }
  int64_t longest() const { return empty() ? 0 : descending().front(); }
  // The most samples that hold no more than `tokens` on average. Even the longest that many hold no more than
  // twice as much, or than the longest of all and `tokens` besides.
  int64_t fitting(int64_t tokens) const {
    std::vector<int64_t> worst = descending();
    worst.resize(kMostSamples, worst.front());  // a small dataset repeats within a batch
    std::partial_sum(worst.begin(), worst.end(), worst.begin());
    const int64_t limit = tokens + std::max(tokens, worst.front());
    return std::min(tokens * samples_ / std::max<int64_t>(1, tokens_),
                    std::ranges::upper_bound(worst, limit) - worst.begin());
  }

 private:
  std::vector<int64_t> descending() const {
    std::vector<int64_t> lengths;
    for (auto rest = longest_; !rest.empty(); rest.pop()) lengths.push_back(rest.top());
    std::ranges::reverse(lengths);
    return lengths;
  }

  int64_t samples_ = 0, tokens_ = 0;
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> longest_;
};

}  // namespace braid
