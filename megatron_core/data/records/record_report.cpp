#include "megatron_core/data/records/record_report.h"

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"

namespace braid {

void RecordOutcome::attempt(BadRecords policy, const std::function<void()>& read) {
  try {
    read();
  } catch (const InputError& refusal) {
    if (policy == BadRecords::Refuse) throw;
    error = refusal.what();
    notes.clear();
  }
}

void RecordReport::add(const RecordOutcome& outcome) {
  constexpr int64_t kMostNamed = 5;
  constexpr size_t kMostNotes = 30;
  ++records_;
  if (!outcome.error.empty() && ++bad_ <= kMostNamed) first_errors_.push_back(outcome.error);
  for (const std::string& note : outcome.notes) {
    if (notes_.size() == kMostNotes && !notes_.contains(note)) {
      has_more_notes_ = true;
    } else if (Occurrences& seen = notes_[note]; ++seen.count == 1) {
      seen.first_place = outcome.place;
    }
  }
}

void RecordReport::print(Console& console) const {
  if (bad_ > 0 && bad_ == records_)
    refuse("every record is bad, so none is left. The first: {}", first_errors_.front());
  for (const std::string& error : first_errors_) console.line("note: skipping " + error);
  if (bad_ > 0)
    console.line(fmt::format("note: skipped {} of {} as bad", bad_, count_of(records_, "record")));
  for (const auto& [note, seen] : notes_) {
    console.line(fmt::format("note: {} ({}, {}at {})", note, count_of(seen.count, "record"),
                             seen.count > 1 ? "the first " : "", seen.first_place));
  }
  if (has_more_notes_) console.line("note: still more fields are not used");
}

}  // namespace braid
