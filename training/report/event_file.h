// TensorBoard's event files: framed records, each a small protocol buffer.
#pragma once

#include <vector>

#include "megatron_core/io/file.h"

namespace braid {

class EventFile {
 public:
  // Adds an event file to the folder. The new file tells readers to drop what earlier files hold from
  // `first_step` on.
  EventFile(const std::string& folder, int64_t first_step);

  void add(int64_t step, const std::vector<std::pair<std::string_view, double>>& scalars);

 private:
  void write_event(int64_t step, const std::string& content);

  File file_;
};

}  // namespace braid
