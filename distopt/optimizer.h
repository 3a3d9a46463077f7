// From raw gradients to new weights. The two optimizers differ only in how much of each bucket a data rank
// owns.
#pragma once

#include "distopt/parameter_buffers.h"
#include "distopt/update_rule.h"
#include "megatron_core/module/logical.h"
#include "parallel/gradient_plan.h"

namespace braid {

struct OptimizerSetup {
  Parameters parameters;
  GradientPlan plan;
  OptimizerConfig config;
  RankContext context;
};

// A block of a logical tensor's optimizer state, as a contiguous view of a rank's memory.
struct StateBlock {
  int kind = 0;  // 0 for the masters, and from 1 for the update rule's moments
  Piece piece;
  Tensor values;
};

// It gives the parameters their storage. Every rank makes every call, in the same order.
class Optimizer : Pinned {
 public:
  virtual ~Optimizer() = default;

  // Sets the weights and their masters.
  void load(const WeightSource& source);
  // With that, all that the next update depends on.
  void load_moments(const std::vector<const WeightSource*>& moments, int64_t updates);
  int64_t updates() const { return updates_; }
  // This rank's part of the state. Over all ranks each logical element is there once, and no message is
  // needed.
  std::vector<StateBlock> state() const;

  void zero_gradients() { buffers_.zero_gradients(); }
  // Runs the plan's entries that the optimizer owns. After it, what a rank owns of a gradient is final.
  void reduce_gradients();
  // Writes the squared norm of the whole model's gradient to an fp32 scalar, counting each logical element
  // once.
  void measure_gradients(const Tensor& squared_norm);
  // Clips and updates. No weight changes if the norm is not finite.
  void update(const Tensor& squared_norm, double learning_rate);

  // Over all ranks, each logical element reaches the sink once, in fp32.
  void write_weights(TensorSink& sink);
  void write_trainable_weights(TensorSink& sink);
  void write_gradients(TensorSink& sink);

 protected:
  // A data rank owns share `owned` of each bucket.
  Optimizer(const OptimizerSetup& setup, Share owned);

  Communicator& data_group() const { return context_.groups.data(); }

 private:
  // What this rank owns of one bucket.
  struct Shard {
    const Bucket& bucket;
    Range range;
    Tensor weights, gradients;
    Tensor masters;  // the weights themselves, if they are fp32
    UpdateRule rule;
  };

  // Leaves the sum over the data ranks in `owned`, which is a part of `whole`.
  virtual Transfer sum_over_data_ranks(const Tensor& whole, const Tensor& owned) = 0;
  // Gives every data rank the `whole` that their `owned` parts make up.
  virtual Transfer gather(const Tensor& owned, const Tensor& whole) = 0;

  void copy_owned(const Shard& shard, size_t parameter, const Tensor& values, const Tensor& owned) const;
  void run(const Reduction& reduction);
  void write(TensorSink& sink, Tensor Shard::* values);
  void write(TensorSink& sink, const Parameter& parameter, const Tensor& values) const;

  GradientPlan plan_;
  OptimizerConfig config_;
  RankContext context_;
  ParameterBuffers buffers_;
  std::vector<Shard> shards_;
  int64_t updates_ = 0;
};

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSetup& setup);

}  // namespace braid
