// Moving host data between ranks: flags, hashes, and what rank 0 is to write.
#pragma once

#include <functional>

#include "megatron_core/backend/device.h"
#include "parallel/comm/communicator.h"

namespace braid {

// Every member's numbers, in rank order. All members must give the same count of numbers.
std::vector<uint64_t> gather_numbers(Communicator& group, Device& device, const std::vector<uint64_t>& own);
// Every member's bytes, in rank order.
std::vector<std::string> gather_bytes(Communicator& group, Device& device, std::string_view own);
// Replaces each of `count` doubles with its sum over the members.
void sum_numbers(Communicator& group, Device& device, void* doubles, int64_t count);
// For each flag, whether any member has set it.
std::vector<bool> any_rank(Communicator& group, Device& device, std::vector<bool> own);
// On the group's first member, calls `take` with each member's bytes in rank order, skipping members that
// have none. Returns, on every member, whether any member had bytes. Short messages are joined on the way,
// so the first member receives few, however many members there are.
bool gather_on_first(Communicator& group, Device& device, std::string own,
                     const std::function<void(int rank, std::string_view bytes)>& take);

}  // namespace braid
