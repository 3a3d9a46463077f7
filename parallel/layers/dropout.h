// Dropout whose mask is the same in every layout: each rank draws the mask by the logical coordinates of the
// elements that it holds.
#pragma once

#include "megatron_core/module/module.h"
#include "parallel/rank_context.h"

namespace braid {

struct DropoutSite {
  std::string name;
  float probability = 0;
  int64_t region_width = 0;  // inside a tensor-parallel region, the features of all ranks together; else 0
};

class Dropout final : public Module {
 public:
  Dropout(DropoutSite site, const RankGroups& groups);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  DropoutSite site_;
  const RankGroups& groups_;
};

}  // namespace braid
