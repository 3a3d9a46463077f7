// One step's timelines as a file for Perfetto or chrome://tracing.
#pragma once

#include "megatron_core/support/timeline.h"
#include "parallel/layout.h"

namespace braid {

// A track for each rank.
void write_trace(const std::string& folder, int64_t step, const std::vector<Timeline>& ranks,
                 const Layout& layout);

}  // namespace braid
