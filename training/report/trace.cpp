#include "training/report/trace.h"

#include <array>

#include "megatron_core/io/file.h"
#include "parallel/comm/host_messages.h"

namespace braid {
namespace {

std::string track_of(const Timeline& timeline, const RankGroups& groups) {
  constexpr std::array kCategories{"step", "operation", "start", "wait"};
  const auto microseconds = [](Clock::duration time) {
    return std::chrono::duration<double, std::micro>(time).count();
  };
  const int rank = groups.world().rank();
  std::string track = fmt::format(
      R"({{"ph": "M", "name": "thread_name", "pid": 0, "tid": {0}, "args": {{"name": "rank {0}, stage {1}"}}}})",
      rank, groups.pipeline().rank());
  for (const TimeSpan& span : timeline) {
    track +=
        ",\n" +
        fmt::format(
            R"({{"ph": "X", "name": "{}", "cat": "{}", "pid": 0, "tid": {}, "ts": {:.3f}, "dur": {:.3f}}})",
            span.name, kCategories[static_cast<size_t>(span.kind)], rank,
            microseconds(span.begin - timeline.front().begin), microseconds(span.end - span.begin));
  }
  return track;
}

}  // namespace

void write_trace(const std::string& folder, int64_t step, const Timeline& timeline,
                 const RankContext& context) {
  std::string tracks;
  gather_on_first(
      context.groups.world(), context.device, track_of(timeline, context.groups),
      [&](int rank, std::string_view track) { tracks.append(rank > 0 ? ",\n" : "").append(track); });
  if (context.groups.world().rank() != 0) return;
  make_folders(folder);
  write_file(fmt::format("{}/step-{:08}.json", folder, step), "{\"traceEvents\": [\n" + tracks + "\n]}\n");
}

}  // namespace braid
