// What a user is told about the records of a source: which were bad, and what in the others had no effect.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "megatron_core/io/console.h"

namespace braid {

enum class BadRecords { Refuse, Skip };

// What became of one record.
struct RecordOutcome {
  std::string place;
  std::string error;  // empty unless the record was skipped as bad
  std::set<std::string> notes;

  // Runs `read`. If bad records are skipped, an InputError from it becomes this record's error.
  void attempt(BadRecords policy, const std::function<void()>& read);
};

class RecordReport {
 public:
  // Takes the records in the order of their files.
  void add(const RecordOutcome& outcome);
  // Names the first few bad records and counts the rest, and gives each note once. Refuses if all were bad.
  void print(Console& console) const;

 private:
  struct Occurrences {
    int64_t count = 0;
    std::string first_place;
  };

  int64_t records_ = 0;
  int64_t bad_ = 0;
  std::vector<std::string> first_errors_;
  std::map<std::string, Occurrences> notes_;
  bool has_more_notes_ = false;
};

}  // namespace braid
