// Small facts that all ranks must agree on: flags, hashes and checksums.
#pragma once

#include "megatron_core/backend/device.h"
#include "parallel/comm/communicator.h"

namespace braid {

// Every member's numbers, in rank order. All give equally many.
std::vector<uint64_t> gather_numbers(Communicator& group, Device& device, const std::vector<uint64_t>& own);
// For each question, whether any member says yes.
std::vector<bool> any_rank(Communicator& group, Device& device, std::vector<bool> own);

}  // namespace braid
