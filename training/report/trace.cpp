#include "training/report/trace.h"

#include <array>
#include <numeric>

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

// Each rank writes its own track into the file.
void write_trace(const std::string& folder, int64_t step, const Timeline& timeline,
                 const RankContext& context) {
  Communicator& world = context.groups.world();
  const bool leads = world.rank() == 0;
  const std::string own =
      fmt::format("{}\n{}{}", leads ? "{\"traceEvents\": [" : ",", track_of(timeline, context.groups),
                  world.rank() == world.size() - 1 ? "\n]}\n" : "");
  const std::vector<uint64_t> sizes = gather_numbers(world, context.device, {own.size()});
  const auto start_of = [&](int rank) {
    return static_cast<int64_t>(std::reduce(sizes.begin(), sizes.begin() + rank));
  };
  const std::string path = fmt::format("{}/step-{:08}.json", folder, step), partial = path + ".partial-";
  if (leads) {
    make_folders(folder);
    File(partial, File::Mode::Create).truncate(start_of(world.size()));
  }
  context.barrier();
  File(partial, File::Mode::Append).write_at(start_of(world.rank()), own);
  context.barrier();
  if (leads) publish(partial, path);
}

}  // namespace braid
