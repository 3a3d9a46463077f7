// LoRA: each target's weight W acts as W + scale * B A, for thin matrices A and B.
#pragma once

#include "models/peft/method.h"

namespace braid::peft {

// Projections of one layer that share a matrix A. Each projection has its own B.
struct LoraTarget {
  Projections projections;
  int64_t rank = 0;
  double alpha = 0;

  LogicalTensor a() const;
  LogicalTensor b(const Projection& projection) const;
  static LogicalTensor magnitude(const Projection& projection);
};

// One target of a layer; or of a stack, the same target of each expert.
using LayerTarget = std::vector<const LoraTarget*>;

// LoRA on the token embedding. Its A has a row for each token, which is the transpose of peft's.
struct EmbeddingTarget {
  LogicalTensor table;
  int64_t rank = 0;
  double alpha = 0;

  // Refuses DoRA.
  static EmbeddingTarget of(const BaseModel& base, int64_t rank, double alpha, bool decomposed);
  LogicalTensor a() const { return {table.name + ".lora_A.weight", table.rows, rank}; }
  LogicalTensor b() const { return {table.name + ".lora_B.weight", table.columns, rank}; }

  void attach(Module& stage, float scale, const RankGroups& groups) const;
  void merge(const HostTensors& own, float scale, const Piece& rows, std::span<float> values) const;
};

struct LoraSpec {
  std::vector<LoraTarget> targets;
  std::optional<EmbeddingTarget> embedding;
  float dropout = 0;
  bool rank_stabilized = false;
  bool decomposed = false;  // DoRA
  LowRankInit init;

  // The scale is alpha / divisor(rank).
  double divisor(int64_t rank) const;
  float scale(const auto& target) const { return static_cast<float>(target.alpha / divisor(target.rank)); }
};

}  // namespace braid::peft
