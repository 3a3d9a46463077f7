// IA3: trained factors, which start at 1, on the keys, the values and the MLP's activation.
#pragma once

#include "models/peft/method.h"

namespace braid::peft {

MethodPointer make_ia3(const LayerSelection& layers, const BaseModel& base);
// peft may have put factors on any linear layer's outputs or inputs.
MethodPointer restore_ia3(StoredAdapter& stored, const BaseModel& base, HostTensors& own);

}  // namespace braid::peft
