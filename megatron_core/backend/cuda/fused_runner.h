// Runs the slices of an operation on the fused library, and adds what the library is not asked for: the
// dropout mask, the sinks, and the sums over tiles.
#pragma once

#include "megatron_core/backend/backend.h"
#include "megatron_core/backend/cuda/fused_kernels.h"
#include "megatron_core/backend/cuda/fused_slices.h"

namespace braid::cuda {

// By Role. A forward pass has those before kOutGradient.
std::vector<Tensor> tensors_by_role(const kernel::AttentionBackward& op);

class FusedRunner : Pinned {
 public:
  // `backend` copies offsets to the GPU.
  FusedRunner(Backend& backend, Queue& queue, FusedAttention& fused)
      : backend_(backend), queue_(queue), fused_(fused) {}

  // `op` is the whole operation, of either pass. The library must have accepted all of the slice's shapes.
  void run(const FusedSlice& slice, const kernel::AttentionBackward& op);
  // Takes the scratch memory that the slice will need.
  void reserve(const FusedSlice& slice);
  // The scratch memory of a call, as floats: its mask, and then the library's workspace.
  Tensor room_for(const FusedShape& shape);

 private:
  class Tiles;

  // In the rest, `op` has only the slice's segments, and one group of its heads.
  Attended run_whole(const FusedShape& shape, const kernel::AttentionBackward& op);
  Attended run_tiles(const FusedSlice& slice, const kernel::AttentionBackward& op);
  void reserve_tiles(const FusedSlice& slice);
  void call(const FusedShape& shape, const std::vector<Tensor>& tensors, const kernel::Attention& op,
            int64_t first_query = 0, int64_t first_key = 0);
  void upload_offsets(const std::vector<int32_t>& segment_offsets, FusedCall& call);

  Backend& backend_;
  Queue& queue_;
  FusedAttention& fused_;
};

}  // namespace braid::cuda
