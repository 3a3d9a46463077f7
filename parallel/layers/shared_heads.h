// Key heads that several query heads share, wherever tensor x context divides the query heads.
//
// A projection's outputs are always divided evenly over the tensor ranks, even where that cuts through a
// head. No weight is replicated. Instead each rank takes copies of the heads that its own query heads need.
#pragma once

#include "megatron_core/autograd/pass.h"
#include "parallel/rank_context.h"

namespace braid {

struct SharedHeadsShape {
  int64_t query_heads = 0;  // of all ranks together, like `key_heads`
  int64_t key_heads = 0;
  int64_t head_size = 0;
  bool copy_for_each_query = false;
  bool is_whole = false;  // every tensor rank has all of the projection's outputs, from outside the region

  // How many heads each of `ranks` attends with. Each serves the same number of consecutive query heads.
  int64_t copies(int64_t ranks) const;
};

// In exact mode each query head has a copy of its own, whose gradient is a leaf.
class SharedHeads {
 public:
  SharedHeads(const SharedHeadsShape& shape, const RankGroups& groups);

  // The copies of this tensor rank, which attention shares out over the context ranks.
  int64_t copies() const { return std::ssize(sources_); }
  // The columns of the projection that this rank computes.
  int64_t own_width() const { return own_.size(); }
  // Whether those columns are the copies already.
  bool is_identity() const { return is_local_ && !is_whole_ && copies() == heads_at_hand_; }

  // From this rank's columns of the projection to its copies.
  Variable operator()(Pass& pass, const Variable& projected) const;

 private:
  Tensor sum_copies(Pass& pass, const Tensor& gradient) const;

  const RankGroups& groups_;
  int64_t head_size_;
  bool is_whole_;
  bool is_local_;          // a rank's own columns are all that it needs
  int64_t heads_at_hand_;  // the rank's own heads, or else all
  Range own_;
  std::vector<int32_t> sources_;  // each copy's head, among those at hand
};

}  // namespace braid
