// Writing a model out as a Hugging Face folder.
#pragma once

#include <optional>
#include <string>

#include "megatron_core/io/console.h"
#include "megatron_core/io/safetensors.h"

namespace braid {

// `source` is a run folder, a model folder or a hub name. Without a type, the tensors keep their own, and
// their bits.
void export_model(const std::string& source, const std::string& folder, std::optional<StoredType> type,
                  Console& console);

}  // namespace braid
