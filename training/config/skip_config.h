// The settings that make a step read its batch and leave the weights as they are.
#pragma once

#include "megatron_core/config/schema.h"
#include "megatron_core/support/range.h"

namespace braid {

struct SkipConfig {
  std::vector<std::string> steps;  // each a step, or a range such as "310-315"
  std::optional<double> spike_factor;

  void declare(const config::Section& trainer);
  void check() const;
  bool lists(int64_t step) const;
  // The first of these steps that is listed now, and that the `earlier` resolved config does not list.
  std::optional<int64_t> first_added(const config::Value& earlier, Range among) const;
};

}  // namespace braid
