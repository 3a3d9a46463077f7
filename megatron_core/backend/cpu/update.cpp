#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numeric>

#include "megatron_core/backend/cpu/kernels.h"

namespace braid::cpu {
namespace {

// A run is short enough that its master weights are still in L1 when they are rounded to 16 bits.
constexpr int64_t kUpdateRun = 1024;

Loop runs_of(const Tensor& tensor) {
  return {.count = ceil_div(tensor.size(), kUpdateRun),
          .cost = kUpdateRun,
          .buffers = 2,
          .buffer_size = kUpdateRun};
}

float* at(const Tensor& tensor, Range run) { return tensor.row<float>(0) + run.begin; }

// A run of a gradient as floats: the tensor's own memory, or exact sums rounded into the worker's buffer 1.
const float* load_run(const Worker& worker, const Tensor& gradient, Range run) {
  if (gradient.dtype() == DType::Float32) return at(gradient, run);
  worker.kernels.widen(gradient.dtype(), gradient.address(0, run.begin), worker.buffer(1), run.size());
  return worker.buffer(1);
}

// Calls rule(worker, run, clip factor) on each run of the master weights, and then rounds that run to 16 bits
// if the update asks for it.
template <class Rule>
void update_runs(Team& team, const kernel::Update& update, Rule rule) {
  const float norm = std::sqrt(*update.squared_norm.row<float>(0));
  if (!std::isfinite(norm)) return;
  const float clip = update.max_norm > 0 ? std::min(1.F, update.max_norm / (norm + 1e-6F)) : 1;
  team.for_each(runs_of(update.master), [&](const Worker& worker, int64_t index) {
    const Range run = block_at(index * kUpdateRun, kUpdateRun, update.master.size());
    rule(worker, run, clip);
    if (update.rounded) {
      worker.kernels.narrow(at(update.master, run), update.rounded.dtype(),
                            update.rounded.address(0, run.begin), run.size());
    }
  });
}

}  // namespace

void run(Team& team, const kernel::SumOfSquares& op) {
  const Loop runs = runs_of(op.in);
  auto* sums = team.partial_sums<float>(runs.count);
  team.for_each(runs, [&](const Worker& worker, int64_t index) {
    const Range run = block_at(index * kUpdateRun, kUpdateRun, op.in.size());
    sums[index] = accurate_sum(run, [&](Range terms) {
      return worker.kernels.dot(at(op.in, terms), at(op.in, terms), terms.size());
    });
  });
  *op.sum.row<float>(0) += static_cast<float>(std::accumulate(sums, sums + runs.count, 0.0));
}

void run(Team& team, const kernel::ExactSquares& op) {
  constexpr int64_t kLevels = kernel::ExactSquares::kLevels;
  std::atomic<bool> is_out_of_range = false;
  auto* of_threads = team.partial_sums<double>(team.threads() * kLevels);
  team.split(runs_of(op.in), [&](const Worker& worker, Range runs) {
    std::array<double, kLevels> levels{};
    for (int64_t index = runs.begin; index < runs.end; ++index) {
      const Range run = block_at(index * kUpdateRun, kUpdateRun, op.in.size());
      const float* values = load_run(worker, op.in, run);
      worker.kernels.add_squares(values, levels.data(), run.size());
      if (worker.kernels.reaches(values, static_cast<float>(op.limit), run.size())) is_out_of_range = true;
    }
    double* own = of_threads + worker.index * kLevels;
    add_sums(own, levels.data(), own, kLevels);
  });
  for (int thread = 0; thread < team.threads(); ++thread)
    add_sums(op.levels.row<double>(0), of_threads + thread * kLevels, op.levels.row<double>(0), kLevels);
  if (is_out_of_range) *op.out_of_range.row<float>(0) = 1;
}

void run(Team& team, const kernel::RoundAtRandom& op) {
  const int64_t width = op.in.columns(), runs_in_row = ceil_div(width, kUpdateRun);
  team.for_each(
      {.count = op.in.rows() * runs_in_row, .cost = 4 * std::min(width, kUpdateRun)},
      [&](const Worker& /*worker*/, int64_t index) {
        const int64_t row = index / runs_in_row;
        const Range run = block_at(index % runs_in_row * kUpdateRun, kUpdateRun, width);
        std::array<uint32_t, kUpdateRun> words;
        fill_random_words(op.key, {.row = op.first_row + row, .column = op.first_column + run.begin},
                          std::span(words).first(run.size()));
        const float* in = op.in.row<float>(row) + run.begin;
        auto* out = reinterpret_cast<uint16_t*>(op.out.address(row, run.begin));
        for (int64_t i = 0; i < run.size(); ++i) {
          const uint32_t bits = kernel::RoundAtRandom::rounded(std::bit_cast<uint32_t>(in[i]), words[i]);
          out[i] = static_cast<uint16_t>(bits >> 16U);
        }
      });
}

void run(Team& team, const kernel::AdamW& op) {
  const kernel::Update& update = op.update;
  const float step_size = op.step_size();
  const float second_correction = op.second_correction();
  update_runs(team, update, [&](const Worker& worker, Range run, float clip) {
    worker.kernels.adamw({.master = at(update.master, run),
                          .first_moment = at(op.first_moment, run),
                          .second_moment = at(op.second_moment, run),
                          .gradient = load_run(worker, update.gradient, run),
                          .n = run.size(),
                          .gradient_scale = clip,
                          .beta1 = static_cast<float>(op.beta1),
                          .beta2 = static_cast<float>(op.beta2),
                          .one_minus_beta1 = static_cast<float>(1 - op.beta1),
                          .one_minus_beta2 = static_cast<float>(1 - op.beta2),
                          .epsilon = op.epsilon,
                          .decay_factor = 1 - update.learning_rate * update.weight_decay,
                          .step_size = step_size,
                          .second_correction = second_correction});
  });
}

void run(Team& team, const kernel::Sgd& op) {
  const kernel::Update& update = op.update;
  update_runs(team, update, [&](const Worker& worker, Range run, float clip) {
    const VectorKernels& kernels = worker.kernels;
    float* master = at(update.master, run);
    float* direction = worker.buffer(0);
    kernels.scale(load_run(worker, update.gradient, run), clip, direction, run.size());
    kernels.add_scaled(direction, master, update.weight_decay, direction, run.size());
    if (op.velocity) {
      float* velocity = at(op.velocity, run);
      kernels.add_scaled(direction, velocity, op.momentum, velocity, run.size());
      direction = velocity;
    }
    kernels.add_scaled(master, direction, -update.learning_rate, master, run.size());
  });
}

}  // namespace braid::cpu
