// The optimizer turns raw gradients into new weights. The replicated and the distributed optimizer differ in
// how much of each bucket a data rank owns.
#pragma once

#include "distopt/gradient_reducer.h"
#include "distopt/moments.h"
#include "parallel/comm/collect.h"

namespace braid {

struct OptimizerSetup {
  Module& model;
  GradientPlan plan;
  OptimizerConfig config;
  RankContext context;
};

// The name of the fp32 weights among the optimizer's state.
inline constexpr const char* kMasters = "master";

// A piece of a logical tensor's optimizer state.
struct StateBlock {
  std::string name;  // kMasters, or one of the update rule's
  HeldBlock block;   // in fp32, or for moments perhaps in bf16
};

// What a rank keeps of a trainable parameter's weight between steps.
struct HeldWeight {
  const Parameter* parameter = nullptr;
  Tensor values;
  bool is_shard = false;  // the other data ranks hold other values
};

// The optimizer gives the parameters their storage. Every rank makes every call, in the same order.
class Optimizer : Pinned {
 public:
  virtual ~Optimizer() = default;

  // Sets the weights and their masters. A rank reads only what it owns.
  void load(const WeightSource& source);
  // Sets the update rule's state, from the source that each name has. `load` and `load_state` together
  // restore a checkpoint.
  void load_state(const std::function<std::unique_ptr<WeightSource>(const std::string& name)>& source_of,
                  int64_t updates);
  int64_t updates() const { return updates_; }
  // This rank's part of the masters and moments. Over all ranks, each logical element appears once. The call
  // sends no message.
  std::vector<StateBlock> state() const;
  // Likewise, this rank's part of the last step's gradients.
  std::vector<HeldBlock> gradients() const;
  std::vector<HeldWeight> held_weights();

  // Zeroes the gradients, and starts to gather the weights that the last update has changed. Each weight is
  // waited for where it is first used.
  void begin_step(std::span<const MicroBatch> micro_batches);
  // Gathers the updated weights, and waits for them. Call before any use of the weights outside
  // a training step.
  void await_weights();
  // Calls `body`, which may run many forward passes. FSDP gathers the weights once for all of them, if they
  // fit in `spare_bytes` on every rank.
  virtual void with_weights_at_hand(int64_t /*spare_bytes*/, const std::function<void()>& body) {
    await_weights();
    body();
  }
  // Completes the plan's entries that the optimizer owns. Afterwards the part of each gradient that this rank
  // owns is final.
  void reduce_gradients(float loss_scale = 1);
  // After `reduce_gradients`: gives a parameter that has a `sign_step` its signs, the same on every rank.
  void set_signs(const Parameter& parameter, std::span<const float> signs);
  // Writes the squared norm of the whole model's gradient to an fp32 scalar. Each logical element is
  // counted exactly once. Exact mode needs `out_of_range`, the flag of its ExactSums.
  void measure_gradients(const Tensor& squared_norm, const Tensor& out_of_range = {});
  // Clips the gradients and updates the weights. No weight changes if the norm is not finite. The host learns
  // of that only later, and then calls `update_was_skipped`.
  void update(const Tensor& squared_norm, double learning_rate);
  void update_was_skipped() { --updates_; }

  // In each of the `write_` methods, every logical element reaches rank 0's sink once, in fp32. Quantized
  // weights are left out.
  void write_weights(TensorSink& sink);
  void write_trainable_weights(TensorSink& sink) const { write_state(kMasters, sink); }
  void write_state(const std::string& name, TensorSink& sink) const;
  void write_gradients(TensorSink& sink) const;

 protected:
  explicit Optimizer(const OptimizerSetup& setup);

  OptimizerConfig config_;
  RankContext context_;
  ParameterBuffers buffers_;
  GradientReducer reducer_;

 private:
  // What this rank owns of a trainable bucket's state.
  struct Shard {
    const Bucket& bucket;
    Tensor masters;  // the weights themselves, if they are fp32
    Moments moments;
  };

  // Called after the parts of the weights that this rank owns have changed.
  virtual void weights_changed() = 0;
  virtual void start_gathering() = 0;

  void read(const WeightSource& source, const Bucket& bucket, const Tensor& owned) const;
  void list_blocks(const Bucket& bucket, const Tensor& owned, std::vector<HeldBlock>& blocks) const;

  std::vector<Shard> shards_;
  int64_t updates_ = 0;
};

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSetup& setup);

}  // namespace braid
