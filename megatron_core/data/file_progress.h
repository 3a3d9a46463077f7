// One progress bar over the bytes of several files.
#pragma once

#include <functional>
#include <vector>

#include "megatron_core/io/console.h"
#include "megatron_core/io/text_reader.h"

namespace braid {

class FileProgress {
 public:
  FileProgress(const std::vector<std::string>& files, Console& console);

  // Calls `step` until it returns false, and advances the bar. `step` reads one of the
  // files through `reader`.
  void follow(const TextReader& reader, const std::function<bool()>& step);

 private:
  Console& console_;
  int64_t total_bytes_ = 1;
  int64_t finished_bytes_ = 0;
};

}  // namespace braid
