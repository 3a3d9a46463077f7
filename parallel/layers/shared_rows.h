// Rows that all samples share, such as a prompt's vectors, placed among a micro-batch's rows.
#pragma once

#include "megatron_core/module/module.h"
#include "parallel/rank_context.h"

namespace braid {

// `source` computes the shared rows from its parameters alone. `indices` has, for each row of the
// micro-batch, the number of a shared row, or -1 for zeros. Returns the rank's resident rows.
Variable take_shared_rows(Pass& pass, const Child& source, const std::vector<int32_t>& indices,
                          const RankGroups& groups);

}  // namespace braid
