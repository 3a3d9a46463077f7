#include "megatron_core/backend/operations.h"

#include <cmath>

namespace braid::kernel {
namespace {

// Counts `flops_each` FLOPs per element of `elements`, and the operands' bytes. An absent operand has none.
Work vector_work(const Tensor& elements, double flops_each, std::initializer_list<Tensor> operands) {
  Work work{.vector_flops = flops_each * static_cast<double>(elements.size())};
  for (const Tensor& operand : operands) work.bytes += static_cast<double>(operand.bytes());
  return work;
}

Work matrix_work(double flops, std::initializer_list<Tensor> operands) {
  return {.matrix_flops = flops, .bytes = vector_work({}, 0, operands).bytes};
}

// The FLOPs of one matrix product over every pair of a query and a key that the query sees.
double causal_product_flops(const Attention& op) {
  const auto past = static_cast<double>(op.key.rows() - op.query.rows());
  double flops = 0;
  for (size_t i = 1; i < op.segment_offsets.size(); ++i) {
    const double length = op.segment_offsets[i] - op.segment_offsets[i - 1];
    flops += length * (length + 1 + 2 * past) * static_cast<double>(op.query.columns());
  }
  return flops;
}

}  // namespace

Work Fill::work() const { return vector_work(out, 0, {out}); }
Work Copy::work() const { return vector_work(out, 1, {in, out}); }
Work Add::work() const { return vector_work(out, 2, {a, b, out}); }
Work Multiply::work() const { return vector_work(out, 1, {a, b, out}); }
Work InverseRoot::work() const { return vector_work(values, 2, {values, values}); }
Work SumRows::work() const { return vector_work(in, times ? 2 : 1, {in, times, sum}); }
Work RowSquares::work() const { return vector_work(in, 2, {in, sums}); }
Work GatherRows::work() const { return vector_work(out, 0, {indices, out, out}); }
Work ScatterRows::work() const { return vector_work(rows, 1, {indices, rows, rows, rows}); }
Work Norm::work() const { return vector_work(in, 7, {in, addend, sum, out}); }
Work NormBackward::work() const { return vector_work(in, 12, {in, out_gradient, addend, in_gradient}); }
Work Activation::work() const { return vector_work(out, 6, {in, out}); }
Work ActivationBackward::work() const {
  return vector_work(out_gradient, 10, {in, out_gradient, in_gradient});
}
Work Rotate::work() const { return vector_work(in, 3, {in, out}); }
Work Dropout::work() const { return vector_work(in, 1, {in, out}); }
Work LogitStatistics::work() const { return vector_work(shard.logits, 4, {shard.logits}); }
Work SumOfSquares::work() const { return vector_work(in, 2, {in}); }
Work ExactSquares::work() const { return vector_work(in, 1 + 4 * kLevels, {in}); }
Work RoundSums::work() const { return vector_work(out, 1, {sums, addend, out}); }
Work LeafGemm::work() const { return product.work(); }

Work Gemm::work() const {
  return matrix_work(2 * static_cast<double>(a.size()) * static_cast<double>(out.columns()),
                     {a, b, out, accumulate ? out : Tensor()});
}

// Two products: the scores, and the weighted sum of the values.
Work Attention::work() const {
  return matrix_work(2 * causal_product_flops(*this), {query, key, value, out});
}

// Five products: the scores again, and the gradients of the probabilities, values, queries and keys.
Work AttentionBackward::work() const {
  return matrix_work(5 * causal_product_flops(forward),
                     {forward.query, forward.key, forward.value, forward.out, out_gradient, query_gradient,
                      key_gradient, value_gradient});
}

Work CrossEntropy::work() const {
  return vector_work(gradient, 3, {statistics, gradient ? shard.logits : Tensor(), gradient});
}

Work AdamW::work() const {
  return vector_work(update.master, 14,
                     {update.gradient, update.master, update.master, update.rounded, first_moment,
                      first_moment, second_moment, second_moment});
}

Work Sgd::work() const {
  return vector_work(update.master, 7,
                     {update.gradient, update.master, update.master, update.rounded, velocity, velocity});
}

float Attention::scale() const { return 1 / std::sqrt(static_cast<float>(head_size)); }

float AdamW::step_size() const {
  return static_cast<float>(update.learning_rate / (1 - std::pow(beta1, step)));
}

float AdamW::second_correction() const {
  return static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, step)));
}

}  // namespace braid::kernel
