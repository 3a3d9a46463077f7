// The ways in which a decoder's layers can differ from GPT-2's and Llama's. All are off by default.
#pragma once

#include "megatron_core/config/schema.h"
#include "megatron_core/support/range.h"

namespace braid {

// Where a layer's norms stand: before each residual branch, at the branch's end, or at both.
enum class NormPlacement { Before, After, Both };

// The sizes of a gated delta net.
struct DeltaNetShape {
  int64_t key_heads = 16;
  int64_t value_heads = 32;
  int64_t key_size = 128;
  int64_t value_size = 128;
  int64_t taps = 4;

  bool operator==(const DeltaNetShape&) const = default;
};

// Marks some layers, as Megatron-Core's keys do: with a 0 or a 1 for each layer, or with one number for a
// period.
using LayerPattern = std::vector<int64_t>;
// Throws config::Conflict, which names `key`, for a pattern of neither form.
void check_layer_pattern(const LayerPattern& pattern, const char* key, int64_t layers);

struct LayerVariants {
  std::vector<int64_t> window_size;  // NeMo's [earlier tokens, 0]
  LayerPattern windowed;             // if empty, every layer; a period's last layer has no window
  LayerPattern without_rope;         // a period's last layer is marked
  LayerPattern delta_nets;           // a period's last layer has attention
  DeltaNetShape delta_net;
  std::optional<double> local_rotary_base;  // windowed layers then have plain RoPE with this base
  bool interleaves_rope = false;

  std::optional<double> score_scale;
  double score_cap = 0;
  bool gates_attention = false;
  bool norms_whole_qk = false;

  bool has_zero_centered_gains = false;
  NormPlacement norms = NormPlacement::Before;
  bool has_parallel_branches = false;
  double branch_factor = 1;

  bool scales_embeddings = false;  // by the root of the hidden size, inside the lookup
  double embedding_factor = 1;     // after the lookup, and so on a prompt's vectors too
  double logit_divisor = 1;
  double logit_cap = 0;

  void declare(const config::Section& fixed, const config::Section& rope);
  // Throws config::Conflict for settings that do not go together.
  void check(int64_t layers) const;

  // The keys that a windowed layer's query sees, its own included; 0 without a window.
  int64_t window() const { return window_size.empty() ? 0 : window_size.front() + 1; }
  int64_t window_of(int64_t layer, int64_t layers) const;
  bool has_rope(int64_t layer, int64_t layers) const;
  bool is_delta_net(int64_t layer, int64_t layers) const;

  bool operator==(const LayerVariants&) const = default;
};

}  // namespace braid
