// NeMo's adapters: norm, down, swish and up, added to the output of attention and to that of the MLP.
#pragma once

#include "models/peft/method.h"

namespace braid::peft {

struct BottleneckConfig {
  enum class NormPosition { Before, After };

  int64_t width = 32;
  std::optional<float> dropout;
  NormPosition norm_position = NormPosition::Before;
  LayerSelection layers;
  LowRankInit init;

  void declare(const config::Section& adapter);
};

MethodPointer make_bottleneck(const BottleneckConfig& config, const BaseModel& base);
// `dropout` takes the place of the stored one.
MethodPointer restore_bottleneck(StoredAdapter& stored, const BaseModel& base, std::optional<float> dropout,
                                 HostTensors& own);

}  // namespace braid::peft
