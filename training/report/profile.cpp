#include "training/report/profile.h"

#include <fmt/core.h>

#include <algorithm>

#include "megatron_core/support/text.h"

namespace braid {

void Profile::add_step(const Timeline& timeline) {
  if (++steps_seen_ == 2) {
    rows_.clear();
    seconds_ = 0;
  }
  const auto seconds_of = [](const TimeSpan& span) {
    return std::chrono::duration<double>(span.end - span.begin).count();
  };
  seconds_ += seconds_of(timeline.front());
  is_timed_on_device_ =
      std::ranges::any_of(timeline, [](const TimeSpan& span) { return span.device_seconds != nullptr; });
  for (const TimeSpan& span : timeline) {
    // On a GPU, waiting for a transfer does not hold the host, so the span says nothing.
    const bool waits = span.kind == TimeSpan::Kind::Wait && !is_timed_on_device_;
    if (!waits && span.kind != TimeSpan::Kind::Operation) continue;
    Row& row = rows_[waits ? "wait: " + span.name.substr(0, span.name.find(" #")) : span.name];
    row.seconds += span.device_seconds ? span.device_seconds() : seconds_of(span);
    row.flops += span.flops;
    row.bytes += span.bytes;
    ++row.calls;
  }
}

void Profile::print(Console& console) const {
  if (steps_seen_ == 0) return;
  const int64_t steps = std::max<int64_t>(steps_seen_ - 1, 1);
  std::vector<std::pair<std::string, Row>> rows(rows_.begin(), rows_.end());
  Row rest{seconds_};
  for (const auto& [name, row] : rows) rest.seconds -= row.seconds;
  rows.emplace_back(
      is_timed_on_device_ ? "the GPU, waiting for host or ranks" : "the host, between operations", rest);
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
  console.line(fmt::format("{:<36}{:>10}{:>8}{:>8}{:>10}", "rank 0, the mean of " + count_of(steps, "step"),
                           "ms", "share", "calls", "rate"));
  for (const auto& [name, row] : rows) {
    std::string rate;
    if (row.bytes > 0 && row.seconds > 0) {
      rate = row.flops > 0 ? fmt::format("{:>10.1f} GFLOP/s", row.flops / row.seconds / 1e9)
                           : fmt::format("{:>10.1f} GB/s", row.bytes / row.seconds / 1e9);
    }
    console.line(fmt::format("  {:<34}{:>10.2f}{:>7.1f}%{:>8}{}", name,
                             1e3 * row.seconds / static_cast<double>(steps), 100 * row.seconds / seconds_,
                             row.calls / steps, rate));
  }
}

}  // namespace braid
