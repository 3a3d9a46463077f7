// A model's sizes, which every family has.
#pragma once

#include "megatron_core/config/schema.h"
#include "megatron_core/support/range.h"

namespace braid {

struct Layout;

// A size whose default is 0 is derived by `resolve_sizes`, unless the config sets it.
struct ModelShape {
  static constexpr int64_t kCountLimit = 10'000;  // on layers and heads
  static constexpr int64_t kSizeLimit = 1 << 24;  // keeps every product of two sizes well inside 64 bits

  int64_t layers = 12;
  int64_t hidden_size = 768;
  int64_t heads = 12;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  int64_t ffn_size = 0;
  int64_t vocabulary_size = 0;
  int64_t max_positions = 0;
  int64_t experts = 0;  // in each sparse layer; 0 in a dense model
  int64_t expert_size = 0;
  int64_t shared_expert_size = 0;   // of an expert that every token takes
  int64_t largest_tensor_size = 1;  // tensor x context must divide this

  void declare_sizes(const config::Section& model);
  void resolve_sizes(int64_t sequence_length, int64_t tokenizer_size);
  // The fewest features that the tensor ranks have to divide.
  int64_t narrowest_split() const;
  // Throws config::Conflict if the model cannot be divided as the layout asks.
  // For each of that many stages. The first chunk may have only the embeddings, and the last only the output
  // layer.
  int64_t most_chunks(int stages) const { return (layers + 2) / stages; }
  void check_layout(const Layout& layout) const;
};

}  // namespace braid
