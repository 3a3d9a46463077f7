// The parts of one source as one dataset, in which no sample comes twice in an epoch.
#pragma once

#include "megatron_core/data/dataset.h"

namespace braid {

// The samples come in rounds, and within a round the parts are evenly mixed. The first round has what is
// pending of each part, and each later round has one epoch of each.
class Interleaved final : public Dataset {
 public:
  struct Part {
    DatasetPointer samples;
    int64_t first = 0;  // the part's first sample to take
    int64_t pending = 0;
  };

  explicit Interleaved(std::vector<Part> parts) : parts_(std::move(parts)) {}

  int64_t size() const override;
  Sample sample(int64_t index) const override;
  TokenCounts count(int64_t index) const override;
  std::string origin(int64_t index) const override;
  bool reads_to_count() const override;
  void prepare(Range samples, const Crew& crew, Console& console) const override;
  // How many samples each part has given before this one.
  std::vector<int64_t> drawn_before(int64_t index) const;

 private:
  std::pair<const Dataset&, int64_t> locate(int64_t index) const;

  std::vector<Part> parts_;
};

}  // namespace braid
