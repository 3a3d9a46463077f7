// The keys and values of one growing sequence, so that generating a token costs one token's work.
#pragma once

#include <map>

#include "megatron_core/autograd/ops.h"

namespace braid {

class KeyValueCache {
 public:
  // ops::attention for new rows that continue what this layer has seen so far. It has no backward pass.
  Variable attend(Pass& pass, const std::string& layer, const Variable& packed, ops::HeadLayout heads);

 private:
  struct Entry {
    Tensor memory;  // [capacity, keys and values]; it doubles when full
    int64_t rows = 0;
  };

  std::map<std::string, Entry> layers_;
};

}  // namespace braid
