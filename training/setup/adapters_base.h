// The base that a stored adapter was trained on. An adapter means nothing on other weights, so a base that
// braid finds by the adapter's name for it must have the contents that it had then.
#pragma once

#include "models/peft/stored_adapter.h"
#include "training/setup/run.h"

namespace braid {

// Reads all of the base's weights. `method` is that of the fingerprint.
peft::BaseRecord base_record_of(const std::string& name, const hf::StoredModel& model,
                                const hf::StoredWeights& weights, int method);
peft::BaseRecord base_record_of(const Run& run, int method);

class AdaptersBase {
 public:
  // Takes what `read_adapter` takes, and reads no tensor.
  AdaptersBase(const std::string& adapter_or_run, Console& console);

  // Absent for an adapter that peft wrote, or that release 0.1 wrote and that has left its run folder.
  const std::optional<peft::BaseRecord>& record() const { return record_; }
  // The method by which a base must be hashed for `require` and `note_difference`.
  int method() const { return record_.value_or(peft::BaseRecord()).method; }
  // `name`, and if that is the adapter's hub model with no revision, the adapter's revision of it.
  std::string pinned(const std::string& name) const;
  // Refuses a base that differs from the record.
  void require(const peft::BaseRecord& found, const Families& families) const;
  // For a base that the user has chosen, which may differ.
  void note_difference(const peft::BaseRecord& found, const Families& families) const;
  // A config chooses a base only if it has another name for it than the adapter's own run had.
  void check(const Run& run) const;

 private:
  std::optional<std::string> difference(const peft::BaseRecord& found, const Families& families) const;

  peft::StoredAdapter adapter_;  // without its tensors
  std::optional<peft::BaseRecord> record_;
  Console& console_;
};

}  // namespace braid
