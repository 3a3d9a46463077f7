// LoRA: each target's weight W acts as W + scale * B A, for thin matrices A and B.
#pragma once

#include "models/peft/method.h"

namespace braid::peft {

struct LoraConfig {
  enum class Variant { AsInPeft, Nemo, Canonical };

  std::vector<std::string> targets{"attention_qkv"};
  LayerSelection layers;
  Variant variant = Variant::AsInPeft;
  int64_t rank = 32;
  std::optional<double> alpha;
  std::optional<float> dropout;
  bool rank_stabilized = false;
  bool decomposed = false;
  LowRankInit init;

  void declare(const config::Section& lora);
};

// One A, and a B for each of the projections of one layer that share it.
struct LoraTarget {
  Projections projections;
  int64_t rank = 0;
  double alpha = 0;

  LogicalTensor a() const;
  LogicalTensor b(const Projection& projection) const;
  static LogicalTensor magnitude(const Projection& projection);
};

struct LoraSpec {
  std::vector<LoraTarget> targets;
  float dropout = 0;
  bool rank_stabilized = false;
  bool decomposed = false;  // DoRA
  LowRankInit init;

  // alpha over this is the scale.
  double divisor(int64_t rank) const;
  float scale(const LoraTarget& target) const {
    return static_cast<float>(target.alpha / divisor(target.rank));
  }
};

MethodPointer make_lora(const LoraConfig& config, const BaseModel& base);
MethodPointer make_lora(LoraSpec lora, const BaseModel& base);

}  // namespace braid::peft
