// What braid asks of a library for fused causal attention: cuDNN, or its imitation in the tests. All of the
// arithmetic of strides and offsets is on braid's side of this interface, so that the imitation tests it.
#pragma once

#include <array>
#include <string>

#include "megatron_core/backend/cuda/paged_shape.h"
#include "megatron_core/backend/cuda/queue.h"
#include "megatron_core/backend/operations.h"

namespace braid::cuda {

// The tensors of a call. The forward pass has those before kOutGradient.
enum Role {
  kQuery,
  kKey,
  kValue,
  kOut,
  kStatistics,
  kOutGradient,
  kQueryGradient,
  kKeyGradient,
  kValueGradient,
  kRoles
};

// Everything that a plan depends on. A dense call has `batch` segments of `length` tokens each. A ragged call
// has up to `batch` segments of up to `length` tokens.
struct FusedShape {
  DType dtype = DType::BFloat16;
  bool is_ragged = false;
  bool is_backward = false;
  int64_t batch = 0;
  int64_t length = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  std::array<int64_t, kRoles> row_strides{};  // in elements; unused for the statistics
  kernel::ScoreRules rules;
  bool has_dropout = false;
  // Only the tiles of a long segment, which are dense, change these two.
  bool is_causal = true;  // otherwise every query sees every key
  int64_t past = 0;       // how many keys come before the first query's own

  int roles() const { return is_backward ? kRoles : kOutGradient; }
  int64_t keys() const { return past + length; }
  FusedShape forward() const;
  LibraryLayout layout_of(Role role) const;
  // The dropout mask is [batch, head, query, key], without gaps, in a ragged call too.
  LibraryLayout mask_layout() const;
  int64_t mask_bytes() const { return has_dropout ? batch * heads * length * keys() * size_of(dtype) : 0; }
  auto operator<=>(const FusedShape&) const = default;
};

// Every pointer is to the GPU's memory.
struct FusedCall {
  FusedShape shape;
  std::array<void*, kRoles> tensors{};
  // Only in a ragged call. Offsets are int64 [batch + 1]: where each segment begins in a tensor, in elements.
  // Lengths are int32 [batch]. A spare segment has length 0, and repeats the last offset.
  std::array<void*, kRoles> offsets{};
  void* lengths = nullptr;
  void* mask = nullptr;  // with dropout: 1 for each probability that is kept, and 0 for the others
  float kept_share = 1;  // 1 - the probability of dropping
  void* workspace = nullptr;
};

struct FusedPlan {
  std::string refusal;  // empty if the library takes the shape
  int64_t workspace_bytes = 0;

  Tensor workspace(Queue& queue) const {
    return queue.scratch(Queue::Scratch::Library, DType::Float32, workspace_bytes / 4 + 1);
  }
};

class FusedAttention : Pinned {
 public:
  virtual ~FusedAttention() = default;

  // The first call for a shape may take a second, and load code onto the GPU.
  virtual FusedPlan plan(const FusedShape& shape) = 0;
  virtual FusedPlan plan(const PagedShape& shape) = 0;
  // Queues a call whose shape `plan` has accepted.
  virtual void run(const FusedCall& call) = 0;
  virtual void run(const PagedCall& call) = 0;
};

std::unique_ptr<FusedAttention> make_fused_attention(Queue& queue);

}  // namespace braid::cuda
