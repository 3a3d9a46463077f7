#include "training/saving/metrics_file.h"

#include <fmt/core.h>

#include "megatron_core/io/file.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

struct Lines {
  int64_t bytes = 0;
  int64_t last_step = 0;
};

// The whole lines before the first of a later step than `limit`. Steps rise through the file, so it is read
// from its end, and a long run's file costs no more than a short one's.
Lines lines_up_to(const std::string& path, int64_t limit) {
  constexpr std::string_view kStart = R"({"step": )";
  if (!path_exists(path)) return {};
  const MappedFile file(path);
  std::string_view rest = file.bytes().substr(0, file.bytes().rfind('\n') + 1);
  int64_t kept = std::ssize(rest);
  while (!rest.empty()) {
    rest.remove_suffix(1);
    const std::string_view line = rest.substr(rest.rfind('\n') + 1);
    rest.remove_suffix(line.size());
    const auto step = line.starts_with(kStart)
                          ? parse_integer(line.substr(0, line.find(',')).substr(kStart.size()))
                          : std::nullopt;
    if (step && *step <= limit) return {kept, *step};
    if (step) kept = std::ssize(rest);
  }
  return {kept, 0};
}

}  // namespace

int64_t last_reported_step(const std::string& path) { return lines_up_to(path, INT64_MAX).last_step; }

void drop_steps_after(const std::string& path, int64_t step) {
  const File file(path, File::Mode::Append);
  file.truncate(lines_up_to(path, step).bytes);
  file.sync();
}

std::optional<int64_t> samples_after_step(const std::string& path, int64_t step) {
  constexpr std::string_view kField = R"("samples_so_far": )";
  const Lines lines = lines_up_to(path, step);
  if (lines.bytes == 0) return std::nullopt;
  const MappedFile file(path);
  const size_t start = file.bytes().rfind(fmt::format(R"({{"step": {}, "loss")", step), lines.bytes);
  if (start == std::string_view::npos) return std::nullopt;
  std::string_view line = file.bytes().substr(start, file.bytes().find('\n', start) - start);
  if (line.find(kField) == std::string_view::npos) return std::nullopt;
  line.remove_prefix(line.find(kField) + kField.size());
  return parse_integer(line.substr(0, line.find_first_of(",}")));
}

std::optional<double> starting_val_loss(const std::string& path) {
  constexpr std::string_view kStart = R"({"step": 0, "val_loss": )";
  const std::string start = File(path, File::Mode::Read).read(100);
  if (!start.starts_with(kStart)) return std::nullopt;
  return parse_number(start.substr(kStart.size(), start.find_first_of(",}", kStart.size()) - kStart.size()));
}

}  // namespace braid
