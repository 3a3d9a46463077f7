// The settings that spread a run over ranks. They change how fast it goes, never what it computes.
#pragma once

#include "megatron_core/config/schema.h"
#include "parallel/rank_grid.h"

namespace braid {

struct Layout {
  int devices = 1;
  int tensor_size = 1;
  int pipeline_size = 1;
  bool sequence_parallel = false;

  void declare(const config::Section& root);
  void check() const;

  int data_size() const { return devices / (tensor_size * pipeline_size); }
  RankGrid grid() const { return RankGrid({tensor_size, data_size(), pipeline_size}); }
};

}  // namespace braid
