// The differentiable operations that models are written in. Each computes only the gradients that are needed.
// Under selective recompute the outputs of norms and activations are not kept: they are large and cheap.
#pragma once

#include <optional>

#include "megatron_core/autograd/pass.h"

namespace braid::ops {

Variable add(Pass& pass, const Variable& a, const Variable& b);
// Records a + b, where a fused kernel has computed it already.
Variable as_sum(Pass& pass, const Tensor& sum, const Variable& a, const Variable& b);
Variable multiply(Pass& pass, const Variable& a, const Variable& b);

// A vector of factors for as many neighbouring columns.
struct ColumnFactors {
  Parameter* vector = nullptr;
  int64_t first_column = 0;
  Tensor constants;  // optional, fp32, as long as the vector: further factors, which have no gradient
};

// Other columns pass unchanged. The factors are used as they are stored, not rounded to the pass's type: near
// 1, bf16 could not show what training does to them.
Variable scale_columns(Pass& pass, const Variable& input, const std::vector<ColumnFactors>& factors);
// Adds factor * term to as many columns of `sum`, in place: nothing else may use the value of `sum`.
Variable add_to_columns(Pass& pass, const Variable& sum, int64_t first_column, const Variable& term,
                        float factor);

Variable slice(Pass& pass, const Variable& input, Range rows, Range columns);
// A matrix from its blocks, which are given row by row and all have one shape.
Variable assemble(Pass& pass, const std::vector<Variable>& blocks, int64_t blocks_per_row);
// An index that `input` has no row for gives zeros.
Variable take_rows(Pass& pass, const Variable& input, const Tensor& indices);

// A gated activation takes [gate | up], and returns half as many columns.
Variable activation(Pass& pass, const Variable& input, ActivationKind kind, bool gated);

// The mask of the dropout site with this name, over all rows of the batch. Outside training it drops nothing.
kernel::DropoutMask dropout_mask(const Pass& pass, std::string_view site, float probability, int64_t first);
Variable dropout(Pass& pass, const Variable& input, const kernel::DropoutMask& mask);

// Rows of a table. An index whose row another rank holds gives zeros.
Variable embedding(Pass& pass, Parameter& table, const Tensor& indices);

struct LinearWeights {
  Parameter* weight = nullptr;  // [out, in]
  Parameter* bias = nullptr;
  bool add_bias = true;  // false: another rank adds it, and it only gets its gradient here
  bool fp32_output = false;
  std::optional<Range> rows;  // only these of the weight, for a layer without a bias
};

Variable linear(Pass& pass, const Variable& input, const LinearWeights& weights);
// `add_to_columns` of a linear layer without a bias, in one GEMM.
Variable add_linear(Pass& pass, const Variable& sum, int64_t first_column, const Variable& input,
                    Parameter& weight, float factor);

struct NormWeights {
  NormKind kind = NormKind::Layer;
  float epsilon = 0;
  Parameter* weight = nullptr;
  Parameter* bias = nullptr;
};

struct SumAndNorm {
  Variable sum, normalized;
};

Variable norm(Pass& pass, const Variable& input, const NormWeights& weights);
SumAndNorm add_norm(Pass& pass, const Variable& a, const Variable& b, const NormWeights& weights);

// The columns of a packed projection: all query heads, then the key heads, then the value heads.
struct HeadLayout {
  int64_t query_heads = 0;
  int64_t key_heads = 0;
  int64_t head_size = 0;

  Range queries() const { return {0, query_heads * head_size}; }
  Range keys() const { return {queries().end, queries().end + key_heads * head_size}; }
  Range values() const { return keys().shifted(keys().size()); }
};

// Normalizes each query head and each key head.
Variable norm_heads(Pass& pass, const Variable& packed, HeadLayout heads, const NormWeights& query,
                    const NormWeights& key);
// RoPE on the queries and keys, with a table as kernel::Rotate describes it.
Variable rotate(Pass& pass, const Variable& packed, HeadLayout heads, const Tensor& table);
// Causal attention within each segment. During generation, the queries also see the cached keys and values.
Variable attention(Pass& pass, const Variable& packed, HeadLayout heads, const kernel::DropoutMask& dropout);

}  // namespace braid::ops
