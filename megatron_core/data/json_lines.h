// The records of a JSONL file.
#pragma once

#include <functional>

#include "megatron_core/io/console.h"
#include "megatron_core/io/json.h"
#include "megatron_core/io/text_reader.h"

namespace braid {

struct JsonLine {
  std::string text;
  std::string place;  // "train.jsonl:12"

  // Refuses anything but a JSON object.
  Json parse() const;
};

// Passes over blank lines.
std::optional<JsonLine> next_json_line(TextReader& reader);

// Refuses a record that lacks the field, and lists those that it has.
const Json& field_of(const Json& record, const std::string& name, std::string_view advice);

// One progress bar over the bytes of several files.
class FileProgress {
 public:
  FileProgress(const std::vector<std::string>& files, Console& console);
  // Calls `step` on a reader of one of them until it returns false.
  void read(const std::string& path, const std::function<bool(TextReader&)>& step);

 private:
  Console& console_;
  int64_t total_bytes_ = 1;
  int64_t finished_bytes_ = 0;
};

}  // namespace braid
