#include "megatron_core/hub/nvidia_checkpoints.h"

#include <algorithm>
#include <filesystem>

#include "megatron_core/io/file.h"
#include "megatron_core/support/error.h"

namespace braid {
namespace {

bool is_nemo_2(const std::string& folder) {
  return path_exists(folder + "/context/io.json") || path_exists(folder + "/context/model.yaml");
}

// The folder of a run's iterations, or that of one iteration: distributed, or with a folder for each rank.
bool is_megatron(const std::string& folder) {
  std::error_code ignored;
  return std::ranges::any_of(std::filesystem::directory_iterator(folder, ignored), [](const auto& entry) {
    const std::string name = entry.path().filename();
    return name == "latest_checkpointed_iteration.txt" || name == "common.pt" || name.ends_with(".distcp") ||
           name.starts_with("mp_rank_0") || name.starts_with("iter_0");
  });
}

}  // namespace

void refuse_nvidia_checkpoint(const std::string& folder) {
  const bool is_of_nemo = is_nemo_2(folder) || (is_megatron(folder) && is_nemo_2(folder + "/.."));
  if (!is_of_nemo && !is_megatron(folder)) return;
  refuse(
      "{} is a checkpoint of {}, which braid does not read. Convert it to a Hugging Face folder with {}, and "
      "name that folder in model.restore_from_path",
      folder, is_of_nemo ? "NeMo 2" : "Megatron",
      is_of_nemo ? "NeMo's nemo.collections.llm.export_ckpt(path, target=\"hf\")"
                 : "Megatron Bridge's AutoBridge.export_ckpt");
}

}  // namespace braid
