// Answering a file of records.
#pragma once

#include "training/evaluation/generate.h"

namespace braid {

struct PredictionOptions {
  std::string input;  // a file, folder or glob
  std::optional<std::string> output;
  bool overwrites = false;  // the output may replace any file but the input, and not only earlier predictions
  int64_t batch_size = 64;
  bool stays_on_cpu = false;
};

// Writes each record with its `prediction`, in order, to the output file, or else as lines of JSON to `emit`.
// Every record is checked before the model is loaded.
void predict(const GenerateOptions& options, const PredictionOptions& files,
             const std::function<void(std::string_view)>& emit, Console& console);

}  // namespace braid
