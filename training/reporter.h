// A run's progress, on the console and in metrics.jsonl.
#pragma once

#include "megatron_core/io/file.h"
#include "training/run.h"

namespace braid {

struct StepReport {
  int64_t step = 0;
  double loss = 0;
  double gradient_norm = 0;
  double learning_rate = 0;
  int64_t tokens = 0;
  double seconds = 0;
};

class Reporter {
 public:
  Reporter(const std::string& metrics_path, const Run& run, Console& console);

  void step(const StepReport& report);
  void validation(int64_t step, double loss);

 private:
  File metrics_;
  const Run& run_;
  Console& console_;
  double recent_tokens_ = 0;  // these three decay together, and their ratios give the recent speed
  double recent_seconds_ = 0;
  double recent_steps_ = 0;
};

}  // namespace braid
