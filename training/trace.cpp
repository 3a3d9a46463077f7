#include "training/trace.h"

#include <algorithm>

#include "megatron_core/io/file.h"
#include "megatron_core/support/text.h"

namespace braid {

void write_trace(const std::string& folder, int64_t step, const std::vector<Timeline>& ranks,
                 const Layout& layout) {
  Clock::time_point start = Clock::time_point::max();
  for (const Timeline& timeline : ranks) start = std::min(start, timeline.front().begin);
  const auto microseconds = [](Clock::duration time) {
    return std::chrono::duration<double, std::micro>(time).count();
  };
  std::vector<std::string> events;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    events.push_back(fmt::format(
        R"({{"ph": "M", "name": "thread_name", "pid": 0, "tid": {0}, "args": {{"name": "rank {0}, stage {1}"}}}})",
        rank, rank / (layout.devices / layout.pipeline_size)));
    for (const TimeSpan& span : ranks[rank]) {
      events.push_back(fmt::format(
          R"({{"ph": "X", "name": "{}", "pid": 0, "tid": {}, "ts": {:.3f}, "dur": {:.3f}}})", span.name, rank,
          microseconds(span.begin - start), microseconds(span.end - span.begin)));
    }
  }
  make_folders(folder);
  write_file(fmt::format("{}/step-{:08}.json", folder, step),
             "{\"traceEvents\": [\n" + join(events, ",\n") + "\n]}\n");
}

}  // namespace braid
