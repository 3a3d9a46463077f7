// A router's choice for one token on the host, where `verify` settles near ties.
#pragma once

#include <span>
#include <vector>

#include "megatron_core/backend/routing_operations.h"

namespace braid {

class ExpertChoice {
 public:
  // Both are as in kernel::ChooseExperts. `bias` may be empty.
  ExpertChoice(const RouterRule& rule, std::vector<float> bias) : rule_(rule), bias_(std::move(bias)) {}

  void choose(std::span<const float> logits, std::span<int32_t> chosen) const;
  // Replaces `chosen` by other experts, if those would win with their logits higher by `margin`, and the rest
  // of `chosen` lower by as much. Returns whether it has.
  bool lean_to(std::span<const int32_t> others, float margin, std::span<const float> logits,
               std::span<int32_t> chosen) const;

 private:
  RouterRule rule_;
  std::vector<float> bias_;
};

}  // namespace braid
