// The fields of one record. It remembers which fields were used, so that the rest can be named.
#pragma once

#include <set>
#include <span>

#include "megatron_core/data/records/record.h"
#include "megatron_core/io/json.h"

namespace braid {

// AsWritten makes text of each number, so that 1.50 stays "1.50".
enum class Numbers { Parsed, AsWritten };

// A field that is null counts as absent. A name that no field has finds a field that differs only in case, as
// the headers of a spreadsheet often do.
class Fields {
 public:
  // Refuses anything but a JSON object, with the record's place in the message. The `ignored` fields count as
  // absent.
  explicit Fields(const Record& record, std::span<const std::string> ignored = {});

  bool has(const std::string& name) const { return values_.contains(spelling_of(name)); }
  // Looks at a field without using it. Null if the record lacks the field.
  const OrderedJson& peek(const std::string& name) const;
  // Refuses a record that lacks the field, and lists the fields that the record has.
  const OrderedJson& take(const std::string& name, std::string_view advice = "");
  // Like `take`, as text. A number, true and false are spelled as the record spells them.
  std::string text(const std::string& name, std::string_view advice = "");
  // Empty if the record lacks the field.
  std::string text_if_any(const std::string& name) { return has(name) ? text(name) : ""; }
  // A list or an object, which may stand in a string, as in a CSV file. Null if the record lacks the field,
  // or the field is empty text.
  OrderedJson structure(const std::string& name, Numbers numbers = Numbers::Parsed);
  // Counts a field as unused again.
  void put_back(const std::string& name) { used_.erase(spelling_of(name)); }

  // The fields that were not used, and are not empty.
  std::vector<std::string> unused() const;
  // Whether all the text of a field is also in the fields that were used.
  bool repeats_used(const std::string& name) const;

  // Whether a field has all the text of `other`, which was used and is not empty.
  bool quotes_used(const std::string& name, const std::string& other) const;

  // The name of every field, also of those that are null or ignored.
  std::vector<std::string> written_names() const;
  // "a, b, c", for a message.
  std::string names() const;
  // Adds a note for each field that was not used, is not empty, and is not an id or the like.
  void note_unused(std::set<std::string>& notes) const;

 private:
  // The record's own spelling of a name, or the name itself if the record has no such field.
  std::string spelling_of(const std::string& name) const;

  const OrderedJson& as_written(const std::string& name);

  std::string text_;
  OrderedJson values_, written_;  // `written_` is parsed on first use
  std::set<std::string> used_, null_;
};

// `value`, or if it is text, the JSON or the Python literal in it.
OrderedJson unwrapped(const OrderedJson& value, const std::string& name, Numbers numbers = Numbers::Parsed);

}  // namespace braid
