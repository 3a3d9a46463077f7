// QLoRA's base: a frozen model whose linear layers are kept in NF4. As in bitsandbytes, blocks are cut from
// the whole weight of a Hugging Face module, so no layout changes a value.
#pragma once

#include "models/peft/base_model.h"

namespace braid {
class Module;
}

namespace braid::peft {

// Quantizes the frozen linear layers of one rank's stage, if the base has a Quantization. The output layer
// and the routers stay as they are.
void quantize_layers(Module& stage, const BaseModel& base);

// The base's weights as a run sees them: with the values that those layers have in NF4.
std::shared_ptr<const WeightSource> as_quantized(std::shared_ptr<const WeightSource> weights,
                                                 const BaseModel& base);

}  // namespace braid::peft
