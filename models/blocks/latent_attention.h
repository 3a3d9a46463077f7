// DeepSeek's latent attention. Queries, and keys with values, each pass through a narrow latent with a norm.
// RoPE turns only the end of each head, and all heads share that part of the key.
#pragma once

#include "models/blocks/attention.h"

namespace braid {

// The sizes of DeepSeek's latent attention. A head's query and key have the config's head size.
struct LatentShape {
  int64_t query_rank = 0;  // 0: the queries are projected directly
  int64_t key_rank = 0;
  int64_t rotary_size = 0;  // the features at the end of each query and key that RoPE turns
  int64_t value_size = 0;
};

// The narrow layers are replicated, outside the tensor-parallel region. The attention kernels take one head
// size, so narrower heads are filled up with zeros.
class LatentAttention final : public AttentionBlock {
 public:
  LatentAttention(const std::string& name, const BlockParts& parts, const LatentShape& shape);

  Variable forward(Pass& pass, const Variable& input) override;
  AttentionLoad load() const override;

 private:
  void order_blocks();

  std::string name_;
  BlockParts parts_;
  LatentShape shape_;
  ops::HeadLayout heads_;
  SharedHeads rotary_keys_;
  Child *query_latent_ = nullptr, *query_norm_ = nullptr;
  Child *queries_, *key_latent_, *key_norm_, *keys_and_values_, *probe_, *output_;
  // As ops::pick_blocks takes them: from the projections to packed heads, and from attention's output to the
  // values.
  int64_t block_;
  std::vector<int32_t> to_packed_, to_values_;
};

}  // namespace braid
