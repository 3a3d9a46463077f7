// Reads the records of a JSON file, one at a time.
#pragma once

#include "megatron_core/data/records/record.h"
#include "megatron_core/io/text_reader.h"

namespace braid {

// A file has a record on each line; or is one array of them; or, if its first line is a lone brace, has
// records that take several lines each.
class JsonRecordReader final : public RecordReader {
 public:
  explicit JsonRecordReader(std::string path) : reader_(std::move(path)) {}

  std::optional<Record> next() override;
  int64_t consumed() const override { return reader_.consumed(); }

 private:
  enum class Form { Unknown, Lines, Blocks, Array, AfterArray };

  void find_form();
  // Goes to the next character that is not white space, and returns it; 0 at the end.
  char skip_space();
  bool refill();
  std::string place() const;
  // Appends the unread text, up to `end`, to the record.
  void take(size_t end, Record& record);
  Record take_line();
  Record take_value();

  TextReader reader_;
  Form form_ = Form::Unknown;
  std::string block_;
  std::string_view unread_;
  int64_t line_ = 1;
  int64_t items_ = 0;
};

}  // namespace braid
