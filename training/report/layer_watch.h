// What trainer.log_layers_every_n_steps records of each layer. No layout changes it, but for rounding outside
// exact mode.
#pragma once

#include "parallel/layers/score_probe.h"
#include "training/engine/engine.h"

namespace braid {

struct LayerReport {
  std::string name;  // "embeddings", a layer's number from 0, or "head"
  // The norms are of the parameters that train, and a part that has none has no norms.
  Measures measures;
  std::vector<double> expert_loads;  // each expert's tokens, as a multiple of an even share
};

// Watches the one step that the engine makes between this object's making and `finish`. Every rank takes
// part.
class LayerWatch : Pinned {
 public:
  LayerWatch(Engine& engine, const RunConfig& config);

  std::vector<LayerReport> finish(const StepResult& result);

 private:
  // The parts are numbered in forward order: the embeddings, the layers and the head.
  void assign(const Parameters& parameters, int64_t part);
  // By part; nothing for a part without blocks on any rank.
  std::vector<std::optional<double>> norms_of(const std::vector<HeldBlock>& blocks) const;
  std::vector<float> largest_logits();

  Engine& engine_;
  int64_t parts_;
  std::map<std::string, int64_t> part_of_;  // by logical tensor
  std::vector<std::pair<ScoreProbe*, int64_t>> probes_;
};

}  // namespace braid
