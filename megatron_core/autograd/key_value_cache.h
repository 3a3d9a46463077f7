// What the layers remember of one growing sequence, so that generating a token costs one token's work.
#pragma once

#include <vector>

#include "megatron_core/autograd/pass.h"

namespace braid {

// Layers are told apart by the order of their calls, which must be the same in every pass.
class KeyValueCache {
 public:
  // Appends a layer's rows for the new tokens, such as [keys | values]. Returns those rows, after the rows of
  // up to `most_past` earlier tokens.
  Tensor extend(Pass& pass, const Tensor& fresh, int64_t most_past);
  // A recurrent layer's fp32 state, which starts as zeros. The layer updates it in place.
  Tensor state(Pass& pass, int64_t rows, int64_t columns);

 private:
  struct Entry {
    Tensor memory;
    int64_t used_rows = 0;
    int64_t tokens = 0;  // that the layer has seen
  };

  Entry& entry_of_caller(const Pass& pass);

  std::vector<Entry> layers_;
};

}  // namespace braid
