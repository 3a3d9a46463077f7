// A config as `braid plan` needs it: without data or weights, and for any number of machines.
#pragma once

#include "training/config/run_config.h"

namespace braid::plan {

// `source` is a YAML config; or a model's folder, hub name or config.json, which is then planned in bf16. For
// a search, the layout need not be valid.
RunConfig read_config(const std::string& source, std::vector<std::string> overrides, bool for_search,
                      const Families& families, Console& console);

}  // namespace braid::plan
