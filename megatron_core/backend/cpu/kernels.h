// The CPU's version of each backend operation but the GEMM, as loops over the vector kernels.
#pragma once

#include "megatron_core/backend/cpu/team.h"

namespace braid::cpu {

// elementwise.cpp
void run(Team& team, const op::Fill& op);
void run(Team& team, const op::Copy& op);
void run(Team& team, const op::Add& op);
void run(Team& team, const op::Multiply& op);
void run(Team& team, const op::InverseRoot& op);
void run(Team& team, const op::Activation& op);
void run(Team& team, const op::ActivationBackward& op);
void run(Team& team, const op::Rotate& op);
void run(Team& team, const op::Dropout& op);

// rows.cpp
void run(Team& team, const op::SumRows& op);
void run(Team& team, const op::RowSquares& op);
void run(Team& team, const op::GatherRows& op);
void run(Team& team, const op::ScatterRows& op);

// norm.cpp
void run(Team& team, const op::Norm& op);
void run(Team& team, const op::NormBackward& op);

// attention.cpp
void run(Team& team, const op::Attention& op);
void run(Team& team, const op::AttentionBackward& op);

// cross_entropy.cpp
void run(Team& team, const op::LogitStatistics& op);
void run(Team& team, const op::CrossEntropy& op);

// update.cpp
void run(Team& team, const op::SumOfSquares& op);
void run(Team& team, const op::AdamW& op);
void run(Team& team, const op::Sgd& op);

}  // namespace braid::cpu
