// The keys and values of one growing sequence, so that generating a token costs one token's work.
#pragma once

#include <vector>

#include "megatron_core/autograd/pass.h"

namespace braid {

class KeyValueCache {
 public:
  // Appends a layer's new keys and values, [new tokens, keys | values], and returns the keys and
  // values of all tokens so far. Layers are told apart by the order of their calls, which must be the
  // same in every pass.
  Tensor extend(Pass& pass, const Tensor& fresh);

 private:
  struct Entry {
    Tensor memory;  // [capacity, keys | values]; the capacity doubles when full
    int64_t rows = 0;
  };

  std::vector<Entry> layers_;
};

}  // namespace braid
