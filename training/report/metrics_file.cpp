#include "training/report/metrics_file.h"

#include "megatron_core/io/file.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

struct Lines {
  std::string text;
  int64_t last_step = 0;
};

Lines lines_up_to(const std::string& path, int64_t limit) {
  constexpr std::string_view kStart = R"({"step": )";
  if (!path_exists(path)) return {};
  const MappedFile file(path);
  const std::string_view text = file.bytes();
  size_t kept = 0;
  int64_t last_step = 0;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n', kept)) {
    if (const std::string_view line = text.substr(kept, end - kept); line.starts_with(kStart)) {
      const int64_t step =
          parse_integer(line.substr(0, line.find(',')).substr(kStart.size())).value_or(last_step);
      if (step > limit) break;
      last_step = step;
    }
    kept = end + 1;
  }
  return {std::string(text.substr(0, kept)), last_step};
}

}  // namespace

int64_t last_reported_step(const std::string& path) { return lines_up_to(path, INT64_MAX).last_step; }

void drop_steps_after(const std::string& path, int64_t step) {
  write_file(path, lines_up_to(path, step).text);
}

}  // namespace braid
