// What the layers remember of growing sequences, so that generating a token costs one token's work.
#pragma once

#include <vector>

#include "megatron_core/autograd/pass.h"

namespace braid {

// One sequence's memory. Layers are told apart by the order of their calls, which must be the same in every
// pass.
class SequenceCache {
 public:
  void begin_pass() { next_ = 0; }
  // Appends a layer's rows for the new tokens, such as [keys | values]. Returns those rows, after the rows of
  // up to `most_past` earlier tokens.
  Tensor extend(Pass& pass, const Tensor& fresh, int64_t most_past);
  // A recurrent layer's fp32 state, which starts as zeros. The layer updates it in place.
  Tensor state(Pass& pass, int64_t rows, int64_t columns);

 private:
  struct Entry {
    Tensor memory;
    int64_t used_rows = 0;
  };

  Entry& next_entry();

  std::vector<Entry> layers_;
  size_t next_ = 0;
};

// The sequences of one pass. Each segment of the micro-batch has the new tokens of one of them.
class KeyValueCache {
 public:
  struct Sequence {
    Range rows;
    SequenceCache* cache = nullptr;

    std::vector<int32_t> as_offsets() const { return {0, static_cast<int32_t>(rows.size())}; }
  };

  std::vector<Sequence> sequences;
};

}  // namespace braid
