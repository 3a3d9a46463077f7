#include "training/report/rank_spread.h"

#include <algorithm>
#include <cmath>

#include "parallel/comm/host_messages.h"

namespace braid {
namespace {

// On a GPU the host waits for no transfer, so there the work is the time of the operations on the device.
double seconds_at_work(const Timeline& timeline, double seconds) {
  std::optional<double> on_device;
  for (const TimeSpan& span : timeline) {
    if (span.device_seconds) on_device = on_device.value_or(0) + span.device_seconds();
    if (span.kind == TimeSpan::Kind::Wait)
      seconds -= std::chrono::duration<double>(span.end - span.begin).count();
  }
  return std::max(on_device.value_or(seconds), 0.0);
}

}  // namespace

RankSpread compare_ranks(const Timeline& timeline, double seconds, const RankContext& context) {
  constexpr double kTick = 1e-9;
  context.device.backend().synchronize();
  const std::vector<uint64_t> numbers =
      gather_numbers(context.groups.world(), context.device,
                     {static_cast<uint64_t>(std::llround(seconds_at_work(timeline, seconds) / kTick)),
                      static_cast<uint64_t>(context.device.pool().usage().peak)});
  std::vector<double> times(numbers.size() / 2);
  std::vector<int64_t> peaks(times.size());
  for (size_t rank = 0; rank < times.size(); ++rank) {
    times[rank] = kTick * static_cast<double>(numbers[2 * rank]);
    peaks[rank] = static_cast<int64_t>(numbers[2 * rank + 1]);
  }
  const int64_t slowest = std::ranges::max_element(times) - times.begin();
  const int64_t fullest = std::ranges::max_element(peaks) - peaks.begin();
  std::ranges::sort(times);
  return {slowest, times.back(), times[(times.size() - 1) / 2], fullest, peaks[fullest]};
}

}  // namespace braid
