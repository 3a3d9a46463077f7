// The 4-bit tensors of bitsandbytes' files. Their code book is stored with them, so FP4 is read as NF4 is.
#pragma once

#include "models/hf/file_tensor.h"

namespace braid::hf {

// If `codes` is such a tensor's, takes the rest of that tensor from `entries`. `format` is config.json's.
std::optional<FileTensor> take_bitsandbytes_tensor(const FileEntry& codes, const WeightFormat& format,
                                                   Entries& entries);

}  // namespace braid::hf
