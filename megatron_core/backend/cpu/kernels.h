// The CPU's version of each backend operation but the GEMM, as loops over the vector kernels.
#pragma once

#include "megatron_core/backend/cpu/team.h"

namespace braid::cpu {

// elementwise.cpp
void run(Team& team, const kernel::Fill& op);
void run(Team& team, const kernel::Copy& op);
void run(Team& team, const kernel::Add& op);
void run(Team& team, const kernel::Multiply& op);
void run(Team& team, const kernel::InverseRoot& op);
void run(Team& team, const kernel::Activation& op);
void run(Team& team, const kernel::ActivationBackward& op);
void run(Team& team, const kernel::Rotate& op);
void run(Team& team, const kernel::Dropout& op);

// rows.cpp
void run(Team& team, const kernel::SumRows& op);
void run(Team& team, const kernel::RowSquares& op);
void run(Team& team, const kernel::GatherRows& op);
void run(Team& team, const kernel::ScatterRows& op);

// norm.cpp
void run(Team& team, const kernel::Norm& op);
void run(Team& team, const kernel::NormBackward& op);

// attention.cpp
void run(Team& team, const kernel::Attention& op);
void run(Team& team, const kernel::AttentionBackward& op);

// cross_entropy.cpp
void run(Team& team, const kernel::LogitStatistics& op);
void run(Team& team, const kernel::CrossEntropy& op);

// update.cpp
void run(Team& team, const kernel::SumOfSquares& op);
void run(Team& team, const kernel::AdamW& op);
void run(Team& team, const kernel::Sgd& op);

}  // namespace braid::cpu
