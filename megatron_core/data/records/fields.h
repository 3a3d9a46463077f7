// The fields of one record. It remembers which fields were used, so that the rest can be named.
#pragma once

#include <set>

#include "megatron_core/data/records/record.h"
#include "megatron_core/io/json.h"

namespace braid {

// A field that is null counts as absent. A name that no field has finds a field that differs only in case, as
// the headers of a spreadsheet often do.
class Fields {
 public:
  // Refuses anything but a JSON object, with the record's place in the message.
  explicit Fields(const Record& record);

  bool has(const std::string& name) const { return values_.contains(spelling_of(name)); }
  // Looks at a field without using it. Null if the record lacks the field.
  const OrderedJson& peek(const std::string& name) const;
  // Refuses a record that lacks the field, and lists the fields that the record has.
  const OrderedJson& take(const std::string& name, std::string_view advice = "");
  // Like `take`, as text. A number, true and false are spelled out.
  std::string text(const std::string& name, std::string_view advice = "");
  // Empty if the record lacks the field.
  std::string text_if_any(const std::string& name) { return has(name) ? text(name) : ""; }
  // A list or an object, which may be JSON in a string, as in a CSV file. Null if the record lacks the field,
  // or the field is empty text.
  OrderedJson structure(const std::string& name);

  // "a, b, c", for a message.
  std::string names() const;
  // Adds a note for each field that was not used, is not empty, and is not an id or the like.
  void note_unused(std::set<std::string>& notes) const;

 private:
  // The record's own spelling of a name, or the name itself if the record has no such field.
  std::string spelling_of(const std::string& name) const;

  OrderedJson values_;
  std::set<std::string> used_, null_;
};

// `value`, or the JSON in it if it is text.
OrderedJson unwrapped(const OrderedJson& value, const std::string& name);

}  // namespace braid
