// What a language model is made of. braid does the rest: stages, recompute, sharding and the backward pass.
#pragma once

#include "megatron_core/module/module.h"

namespace braid {

// Each rank has one Architecture, which makes the modules of that rank's stage and outlives them. Between
// modules, an activation is [the rank's resident rows, hidden size].
class Architecture : Pinned {
 public:
  virtual ~Architecture() = default;

  // The embeddings module ignores its input, and reads the pass's batch.
  virtual std::unique_ptr<Module> embeddings() = 0;
  virtual std::unique_ptr<Module> layer(int64_t index) = 0;
  // The head module returns the summed loss, as OutputLoss does. `tied` is the embeddings' parameter that has
  // a tie group, or null if there is none or another stage holds it. On a stage without the embeddings, a
  // tied output layer makes its own copy of the parameter, from the same ParameterSpec.
  virtual std::unique_ptr<Module> head(Parameter* tied) = 0;

  // A variable that an earlier module has left in Pass::carried, with the rank's resident rows.
  struct Carried {
    std::string name;
    int64_t width = 0;
  };
  // The carried variables that exist before this layer runs, and that this layer or a later one reads. Where
  // a stage ends, they travel with the activation.
  virtual std::vector<Carried> carried(int64_t /*layer*/) const { return {}; }
};

}  // namespace braid
