// The innermost loops of the CPU backend, on runs of `n` floats. One source is built for each instruction
// set. An output may be one of the inputs, and an element's result does not depend on its place in the run.
#pragma once

#include <span>
#include <vector>

#include "megatron_core/backend/operations.h"

namespace braid::cpu {

struct NormRun {
  const float* in = nullptr;
  const float* weight = nullptr;
  int64_t n = 0;
  bool centered = false;
};

struct AdamWRun {
  float* master;
  float* first_moment;
  float* second_moment;
  const float* gradient;
  int64_t n;
  float gradient_scale, beta1, beta2, one_minus_beta1, one_minus_beta2, epsilon;
  float decay_factor;       // 1 - learning rate * weight decay
  float step_size;          // learning rate / (1 - beta1^step)
  float second_correction;  // 1 / sqrt(1 - beta2^step)
};

// out (+)= scale * a b + bias, with `b` packed in panels. Each panel holds `panel_width` columns, row after
// row, and the last panel is padded with zeros.
struct PanelProduct {
  static constexpr int64_t kTileRows = 6;

  const float* a;
  int64_t a_row, a_step;  // floats from one row of `a` to the next, and from one column to the next
  const float* b;
  int64_t panel_size;  // floats from one panel to the next
  float* out;
  int64_t out_row;
  int64_t m, n, k;
  float scale = 1;
  bool accumulate = false;
  const float* bias = nullptr;  // padded with zeros to a multiple of `panel_width`
  // Each float of `a` and `b` is a word with two bf16 values that are neighbours in depth, and k counts
  // words.
  bool has_pairs = false;
  int64_t b_step = 0;  // if `b` is a plain matrix with padded rows: floats from one row to the next
};

// The leaves of a PanelProduct, and the exact sums that take the place of its `out`.
struct PanelLeaves {
  std::span<const int64_t> ends;
  double step;
  double* sums;
};

struct VectorKernels {
  const char* instruction_set;
  int64_t panel_width;
  bool takes_pairs;  // if the processor has the instruction: see has_bf16_gemm

  void (*multiply_panels)(const PanelProduct& product);
  void (*multiply_leaves)(const PanelProduct& product, const PanelLeaves& leaves);
  // Packs a k x n matrix into panels. `stride` is the distance between the matrix's rows or, if `transposed`,
  // between its columns.
  void (*pack_panels)(const float* in, int64_t stride, bool transposed, int64_t k, int64_t n, float* panels,
                      int64_t panel_size);
  // Joins two runs of 16-bit values into words. A null `second` stands for zeros.
  void (*pair_up)(const uint16_t* first, const uint16_t* second, float* words, int64_t n);

  // `widen` converts any floating type to fp32, and `narrow` converts back.
  void (*widen)(DType dtype, const std::byte* in, float* out, int64_t n);
  void (*narrow)(const float* in, DType dtype, std::byte* out, int64_t n);

  // Each of the `n` words has eight 4-bit codes, the lowest first, and gives eight of the 16 `values`.
  void (*look_up_codes)(const uint32_t* words, const float* values, float* out, int64_t n);

  void (*scale)(const float* in, float factor, float* out, int64_t n);
  void (*add_scaled)(const float* a, const float* b, float b_factor, float* out, int64_t n);
  void (*multiply)(const float* a, const float* b, float* out, int64_t n);
  void (*multiply_add)(const float* a, const float* b, float* sums, int64_t n);
  float (*dot)(const float* a, const float* b, int64_t n);
  float (*maximum)(const float* in, int64_t n);

  // Returns the sum of exp(in - shift), and stores those terms times `factor` unless `out` is null.
  float (*exponentiate)(const float* in, float shift, float factor, float* out, int64_t n);
  // gradient = probability * (gradient - expected).
  void (*softmax_backward)(const float* probability, float expected, float* gradient, int64_t n);

  // values = cap * tanh(values / cap). The backward pass multiplies `gradient` by the slope where that gave
  // `capped`, and by 0 where `capped` is -infinity.
  void (*soft_cap)(float* values, float cap, int64_t n);
  void (*soft_cap_backward)(const float* capped, float cap, float* gradient, int64_t n);

  // sums += the leaves, each rounded to a multiple of `step`.
  void (*add_leaves)(const float* leaves, double step, double* sums, int64_t n);
  // Adds to the levels of kernel::ExactSquares.
  void (*add_squares)(const float* in, double* levels, int64_t n);
  // Whether a finite value's magnitude is `limit` or more.
  bool (*reaches)(const float* in, float limit, int64_t n);

  // `statistics` is the mean and the inverse deviation. `weight_terms` receives this run's terms of the
  // weight's gradient. It and `bias` may be null.
  void (*norm)(NormRun run, const float* bias, float epsilon, float* out, float* statistics);
  void (*norm_backward)(NormRun run, const float* statistics, const float* out_gradient, float* in_gradient,
                        float* weight_terms);

  void (*activate)(ActivationKind kind, const float* in, float* out, int64_t n);
  void (*activate_backward)(ActivationKind kind, const float* in, const float* out_gradient,
                            float* in_gradient, int64_t n);

  // Turns the pairs (in[i], in[pairs + i]) by the angles in `table`: `pairs` cosines, then the sines.
  void (*rotate)(const float* in, const float* table, float direction, float* out, int64_t pairs);

  void (*adamw)(const AdamWRun& run);
};

// The kernels for each instruction set that this machine can run, best first.
std::vector<const VectorKernels*> supported_vector_kernels();

}  // namespace braid::cpu
