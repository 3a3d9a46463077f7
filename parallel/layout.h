// The settings that spread a run over ranks. They change how fast the run goes, never what it computes.
#pragma once

#include "megatron_core/config/schema.h"
#include "parallel/placement.h"

namespace braid {

enum class PipelineSchedule { OneForwardOneBackward, ZeroBubble };

inline constexpr int kMostRanks = 1 << 20;

struct Layout {
  int devices = 1;  // on each node
  int nodes = 1;
  int tensor_size = 1;
  int pipeline_size = 1;
  std::optional<int> virtual_size;
  PipelineSchedule schedule = PipelineSchedule::OneForwardOneBackward;
  bool sequence_parallel = false;
  int context_size = 1;
  int expert_size = 1;
  std::optional<int> expert_tensor_size;  // times `expert_size`, it divides tensor x context x data
  int shard_size = 0;                     // no key: under hybrid FSDP, the ranks that share one replica

  void declare(const config::Section& root);
  void check() const;

  int ranks() const { return devices * nodes; }
  int data_size() const { return ranks() / (tensor_size * context_size * pipeline_size); }
  // The number of shares into which a global batch is divided.
  int sample_shares() const { return grid().size(kSampleAxes); }
  // The number of chunks (runs of layers) that each stage holds.
  int chunks() const { return pipeline_size > 1 ? virtual_size.value_or(1) : 1; }
  RankGrid grid() const {
    return RankGrid({tensor_size, data_size(), pipeline_size, context_size, expert_size, shard_size,
                     expert_tensor_size.value_or(0)});
  }
};

}  // namespace braid
