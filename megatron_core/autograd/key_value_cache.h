// The keys and values of one growing sequence, so that generating a token costs one token's work.
#pragma once

#include <vector>

#include "megatron_core/autograd/pass.h"

namespace braid {

class KeyValueCache {
 public:
  // Appends a layer's new keys and values, [new tokens, keys | values], and returns those of all tokens so
  // far. Layers are told apart by the order in which they call, which must be the same in every pass.
  Tensor extend(Pass& pass, const Tensor& fresh);

 private:
  struct Entry {
    Tensor memory;  // [capacity, keys and values]; it doubles when full
    int64_t rows = 0;
  };

  std::vector<Entry> layers_;
};

}  // namespace braid
