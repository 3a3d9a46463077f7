// Many adapters in one pass. The base's modules run once for all rows, and each adapter's wrappers only for
// its own. This serves generation, so nothing here has a backward pass.
#pragma once

#include <map>

#include "megatron_core/module/module.h"
#include "parallel/rank_context.h"

namespace braid::peft {

// A stage's slots before any method is attached, each with the module that it then holds.
using PlainSlots = std::vector<std::pair<Child*, Module*>>;
PlainSlots plain_slots(Module& stage);

// Makes `host`, a stage with no method, answer for each of `guests` too. A row belongs to the guest whose key
// is the row's sample number, and any other row to the base. A guest is a stage of the same model and rank,
// whose method leaves the base's weights as they are. It keeps its storage and must outlive the host, and can
// no longer run on its own.
void share_stage(const PlainSlots& host, const std::map<int, const PlainSlots*>& guests,
                 const RankGroups& groups);

}  // namespace braid::peft
