// What a person watching a command sees: lines of news, and one live line of progress below them.
#pragma once

#include <chrono>
#include <cstdio>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

// The text with each control character but the tab and the line feed spelled out, as JSON spells it: \u001b.
// A terminal then shows a user's text, and does not obey it.
std::string without_control_characters(std::string_view text);

// Shows all text `without_control_characters`.
class Console {
 public:
  // With a null stream, the console shows nothing.
  explicit Console(std::FILE* stream);
  ~Console();

  void line(std::string_view text);
  // Replaces the live line, at most a few times a second. If the stream is not a terminal, the text is
  // printed as a plain line, and only after half a minute of silence.
  void progress(std::string_view text);
  // Shows "label [#####     ]  50%" as the live line.
  void progress_bar(std::string_view label, double fraction);
  // Keeps a copy of each further line in `lines`, until a call with null.
  void record_in(std::vector<std::string>* lines) { recorded_ = lines; }

 private:
  void show(std::string_view text, bool live);

  std::FILE* stream_;
  bool is_terminal_;
  std::vector<std::string>* recorded_ = nullptr;
  std::mutex mutex_;
  bool has_live_line_ = false;
  std::chrono::steady_clock::time_point last_progress_;
};

}  // namespace braid
