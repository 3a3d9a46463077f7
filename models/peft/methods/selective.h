// Selective tuning: some of the base's own parameters train, and nothing is added.
#pragma once

#include "models/peft/method.h"

namespace braid::peft {

struct SelectiveConfig {
  std::vector<std::string> names;

  void declare(const config::Section& selective);
};

// Refuses a name that matches nothing, or only a part of a fused parameter.
MethodPointer make_selective(const SelectiveConfig& config, const BaseModel& base);
MethodPointer restore_selective(StoredAdapter& stored, const BaseModel& base, HostTensors& own);

}  // namespace braid::peft
