#include "megatron_core/io/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace braid {
namespace {

constexpr auto kProgressInterval = std::chrono::milliseconds(100);
constexpr auto kQuietInterval = std::chrono::seconds(30);
constexpr int kBarWidth = 24;

// The live line must be narrower than the terminal, because a line that wrapped could not be erased.
size_t usable_width(std::FILE* stream) {
  winsize size{};
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

// mpirun gives its processes a terminal wherever their output goes, so under mpirun isatty proves nothing.
bool is_watched(std::FILE* stream) {
  return stream != nullptr && isatty(fileno(stream)) != 0 && std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr;
}

}  // namespace

std::string without_control_characters(std::string_view text) {
  std::string shown;
  shown.reserve(text.size());
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = [&](size_t place) { return static_cast<unsigned char>(text[place]); };
    // U+0080 to U+009F are control characters too.
    const bool is_high = byte(at) == 0xc2 && at + 1 < text.size() && (byte(at + 1) & 0xe0) == 0x80;
    if (is_high || byte(at) == 0x7f || (byte(at) < 0x20 && text[at] != '\n' && text[at] != '\t')) {
      shown += fmt::format("\\u{:04x}", byte(is_high ? ++at : at));
    } else {
      shown += text[at];
    }
  }
  return shown;
}

Console::Console(std::FILE* stream)
    : stream_(stream), is_terminal_(is_watched(stream)), last_progress_(std::chrono::steady_clock::now()) {}

Console::~Console() {
  if (has_live_line_) show("", true);
}

void Console::line(std::string_view text) {
  if (recorded_ != nullptr) recorded_->emplace_back(text);

  const std::scoped_lock lock(mutex_);
  show(text, false);
}

void Console::progress(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  // In a log, progress is a plain line, and is shown only after a long silence.
  if (!is_terminal_) {
    if (now - last_progress_ >= kQuietInterval) show(text, false);
    return;
  }
  if (has_live_line_ && now - last_progress_ < kProgressInterval) return;
  show(text.substr(0, usable_width(stream_)), true);
}

void Console::progress_bar(std::string_view label, double fraction) {
  fraction = std::clamp(fraction, 0.0, 1.0);
  const std::string filled(static_cast<size_t>(fraction * kBarWidth), '#');
  const std::string bar = is_terminal_ ? fmt::format(" [{:<{}}]", filled, kBarWidth) : "";
  progress(fmt::format("{}{} {:3.0f}%", label, bar, 100 * fraction));
}

// A closed pipe or a full disk under the console is no reason to end a run, so write errors are left on the
// stream.
void Console::show(std::string_view text, bool live) {
  if (stream_ == nullptr) return;
  if (has_live_line_) std::fputs("\r\x1b[K", stream_);
  const std::string shown = without_control_characters(text);
  std::fwrite(shown.data(), 1, shown.size(), stream_);
  if (!live) std::fputc('\n', stream_);
  std::fflush(stream_);
  has_live_line_ = live;
  last_progress_ = std::chrono::steady_clock::now();
}

}  // namespace braid
