// Tells the checkpoints of Megatron and NeMo 2 from other folders that braid cannot read.
#pragma once

#include <string>

namespace braid {

// Refuses such a folder, and names the converter to Hugging Face's format. Returns for any other folder.
void refuse_nvidia_checkpoint(const std::string& folder);

}  // namespace braid
