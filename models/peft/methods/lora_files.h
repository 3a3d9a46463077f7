// LoRA and DoRA in peft's files, where each of Hugging Face's modules has one A and one B.
#pragma once

#include "models/peft/methods/lora.h"
#include "models/peft/stored_adapter.h"

namespace braid::peft {

// An A that several modules share is stored once for each module. Several A matrices within one module are
// stacked, and their B is block-diagonal. Either way peft computes what braid does.
StoredAdapter store_lora(const LoraSpec& lora, const BaseModel& base, const HostTensors& own);
LoraSpec restore_lora(StoredAdapter& stored, const BaseModel& base, HostTensors& own);

}  // namespace braid::peft
