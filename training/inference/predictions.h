// Answering a file of records.
#pragma once

#include "training/inference/generate.h"

namespace braid {

struct PredictionOptions {
  std::string input;  // a file, folder or glob
  std::optional<std::string> output;
  int64_t batch_size = 64;
  bool stays_on_cpu = false;
};

// Writes each record as a line of JSON with its `prediction`, in order, to the output file or else to `emit`.
// Every record is checked before the model is loaded.
void predict(const GenerateOptions& options, const PredictionOptions& files,
             const std::function<void(std::string_view)>& emit, Console& console);

}  // namespace braid
