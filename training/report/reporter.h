// A run's progress, on the console, in metrics.jsonl and for TensorBoard.
#pragma once

#include "training/evaluation/evaluate.h"
#include "training/report/event_file.h"
#include "training/report/layer_watch.h"
#include "training/report/rank_spread.h"
#include "training/saving/run_folder.h"

namespace braid {

struct StepReport {
  int64_t step = 0;
  StepResult result;
  std::string why_skipped;  // empty unless the step was skipped
  double learning_rate = 0;
  int64_t tokens = 0, tokens_so_far = 0, samples_so_far = 0;
  double seconds = 0;
  int64_t peak_bytes = 0;
  double seconds_at_peak = 0;  // see Backend::seconds_at_peak
  std::optional<RankSpread> ranks;
  std::vector<LayerReport> layers;
};

class Reporter {
 public:
  Reporter(const RunPaths& paths, const Run& run, int64_t steps_done, Console& console);

  void step(const StepReport& report);
  void validation(int64_t step, const Evaluation& evaluation, std::optional<double> matches);
  // Call before a checkpoint is saved, so that no power cut leaves a checkpoint without its metrics.
  void sync() const { metrics_.sync(); }

 private:
  void show(const StepReport& report);
  std::string record_loss(int64_t step, const Evaluation& evaluation, std::optional<double> matches);

  File metrics_;
  EventFile events_;
  const Run& run_;
  Console& console_;
  // These sums decay together, and their ratios give the recent speed.
  double recent_tokens_ = 0;
  double recent_seconds_ = 0;
  double recent_steps_ = 0;
  double recent_seconds_at_peak_ = 0;
};

}  // namespace braid
