// Reads the records of a JSON file, one at a time.
#pragma once

#include "megatron_core/io/json.h"
#include "megatron_core/io/text_reader.h"

namespace braid {

inline constexpr size_t kLongestRecord = size_t{256} << 20;

struct JsonRecord {
  std::string text;
  std::string place;  // "train.jsonl:12", or in an array "train.json:12, item 3"

  // Refuses anything but a JSON object.
  Json parse() const;
};

// A file has a record on each line; or is one array of them; or, if its first line is a lone brace, has
// records that take several lines each. No more than one record is held in memory.
class JsonRecordReader {
 public:
  explicit JsonRecordReader(TextReader& reader) : reader_(reader) {}

  std::optional<JsonRecord> next();

 private:
  enum class Form { Unknown, Lines, Blocks, Array, AfterArray };

  void find_form();
  // Goes to the next character that is not white space, and returns it; 0 at the end.
  char skip_space();
  bool refill();
  std::string place() const;
  // Appends the unread text, up to `end`, to the record.
  void take(size_t end, JsonRecord& record);
  JsonRecord take_line();
  JsonRecord take_value();

  TextReader& reader_;
  Form form_ = Form::Unknown;
  std::string block_;
  std::string_view unread_;
  int64_t line_ = 1;
  int64_t items_ = 0;
};

// Returns a record's field. Refuses a record that lacks the field, and lists the fields that the record has.
const Json& field_of(const Json& record, const std::string& name, std::string_view advice);
// Returns a record's field as text, with the check of `field_of`. A number, true and false are spelled out.
std::string field_text(const Json& record, const std::string& name, std::string_view advice);

}  // namespace braid
