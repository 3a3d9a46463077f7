// Writing a model out as a Hugging Face folder, or an adapter as a peft folder.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "megatron_core/io/console.h"
#include "megatron_core/io/safetensors.h"
#include "models/model.h"

namespace braid {

struct ExportOptions {
  std::vector<std::string> sources;  // each as SavedModel takes it
  bool average = false;              // several sources need this
  std::optional<std::string> adapter;
  std::string folder;
  // If unset, the tensors keep their stored type, and a merged model's are fp32.
  std::optional<StoredType> type;
  bool merge = false;
  std::optional<std::string> context;  // YAML: keys of `model` that override its RoPE or its window
  std::optional<double> shard_gigabytes;
  Families families = built_in_families();
};

void export_model(const ExportOptions& options, Console& console);

}  // namespace braid
