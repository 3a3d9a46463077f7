// Muon, with the constants of torch.optim.Muon: momentum, made nearly orthogonal by Newton-Schulz iterations.
// The step is scaled so that AdamW's learning rate carries over, and AdamW updates all but the matrices.
#include <algorithm>
#include <cmath>

#include "distopt/update_rule.h"

namespace braid::rules {
namespace {

Tensor with_unit_norm(Device& device, const Tensor& matrix) {
  const Tensor inverse = device.zeros(DType::Float32, 1),
               factors = device.empty(DType::Float32, matrix.rows());
  device.run(kernel::SumOfSquares{.in = device.cast(matrix, DType::Float32), .sum = inverse});
  device.run(kernel::InverseRoot{inverse, 1e-14F});
  device.run(kernel::GatherRows{
      .table = inverse, .indices = device.zeros(DType::Int32, matrix.rows()), .out = factors});
  Tensor out = device.empty_like(matrix);
  device.run(kernel::ScaleRows{.in = matrix, .factors = factors, .out = out});
  return out;
}

// X = a X + (b A + c A A) X, where A = X X'. A tall X takes the transposed formula, whose A is smaller.
Tensor newton_schulz_step(Device& device, const Tensor& x, MatmulPrecision precision) {
  constexpr float kA = 3.4445F, kB = -4.775F, kC = 2.0315F;
  const bool is_tall = x.rows() > x.columns();
  const int64_t size = std::min(x.rows(), x.columns());
  const Tensor gram = device.empty(x.dtype(), size, size), polynomial = device.empty_like(gram);
  device.run(kernel::Gemm{
      .a = x, .b = x, .out = gram, .transpose_a = is_tall, .transpose_b = !is_tall, .precision = precision});
  device.run(kernel::Copy{.in = gram, .out = polynomial, .scale = kB});
  device.run(kernel::Gemm{
      .a = gram, .b = gram, .out = polynomial, .accumulate = true, .scale = kC, .precision = precision});
  Tensor next = device.empty_like(x);
  device.run(kernel::Copy{.in = x, .out = next, .scale = kA});
  device.run(kernel::Gemm{.a = is_tall ? x : polynomial,
                          .b = is_tall ? polynomial : x,
                          .out = next,
                          .accumulate = true,
                          .precision = precision});
  return next;
}

class Muon final : public UpdateRule, MatrixRule {
 public:
  Muon() : UpdateRule("Muon", {{"muon"}}) {}

  void declare(const config::Section& optim) override {
    optim.key("muon_momentum", momentum_, "Muon's momentum.").at_least(0).below(1);
    optim.key("muon_nesterov", nesterov_, "Give Muon Nesterov's momentum.");
    optim.key("muon_num_ns_steps", iterations_, "Muon's Newton-Schulz iterations.").at_least(1).below(100);
  }

  std::vector<std::string> state(const LogicalTensor& tensor) const override {
    return tensor.is_linear_map ? std::vector<std::string>{"moment1"} : helper->state(tensor);
  }
  void apply(Device& device, const kernel::Update& update, std::span<const Tensor> moments,
             int64_t step) const override {
    helper->apply(device, update, moments, step);
  }
  const MatrixRule* for_matrices() const override { return this; }

 private:
  // The moment is SGD's velocity, V = momentum V + G. SGD's kernel, with a negative rate, adds terms to the
  // proposal, and also clips them and passes over a step that has overflowed.
  Tensor propose(Device& device, const kernel::Update& update, const Tensor& moment) const override {
    kernel::Update term{.master = device.zeros(DType::Float32, moment.size()),
                        .gradient = update.gradient,
                        .squared_norm = update.squared_norm,
                        .max_norm = update.max_norm,
                        .learning_rate = (momentum_ - 1) * (nesterov_ ? momentum_ : 1)};
    device.run(kernel::Sgd{term, moment, momentum_});
    term.learning_rate = momentum_ - 1;
    if (nesterov_) device.run(kernel::Sgd{term});
    return term.master;
  }

  Tensor transform(Device& device, const Tensor& matrix, MatmulPrecision precision) const override {
    Tensor x = with_unit_norm(device, matrix);
    for (int64_t iteration = 0; iteration < iterations_; ++iteration)
      x = newton_schulz_step(device, x, precision);
    device.scale(x, 0.2F * std::sqrt(static_cast<float>(std::max(x.rows(), x.columns()))));
    return x;
  }

  // Without momentum, SGD's weight decay is the decoupled one.
  void finish(Device& device, kernel::Update update, const Tensor& step) const override {
    update.gradient = step;
    update.max_norm = 0;
    device.run(kernel::Sgd{update});
  }

  float momentum_ = 0.95F;
  bool nesterov_ = true;
  int64_t iterations_ = 5;
};

}  // namespace

std::shared_ptr<UpdateRule> muon() { return std::make_shared<Muon>(); }

}  // namespace braid::rules
