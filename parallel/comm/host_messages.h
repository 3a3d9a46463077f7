// Moving host data between ranks: flags, hashes, and what rank 0 is to write.
#pragma once

#include <functional>

#include "megatron_core/backend/device.h"
#include "parallel/comm/communicator.h"

namespace braid {

// Every member's numbers, in rank order. All give equally many.
std::vector<uint64_t> gather_numbers(Communicator& group, Device& device, const std::vector<uint64_t>& own);
// For each question, whether any member says yes.
std::vector<bool> any_rank(Communicator& group, Device& device, std::vector<bool> own);
// On the first member, calls `take` with each member's bytes that are not empty, in rank order. Returns, on
// all, whether there were any.
bool gather_on_first(Communicator& group, Device& device, std::string own,
                     const std::function<void(int rank, std::string_view bytes)>& take);

}  // namespace braid
