#include "megatron_core/tensor/dtype.h"

#include <fp16.h>

namespace braid {

Float16 Float16::from(float value) { return {fp16_ieee_from_fp32_value(value)}; }

Float16::operator float() const { return fp16_ieee_to_fp32_value(bits); }

}  // namespace braid
