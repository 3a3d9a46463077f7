// How a gradient changes the weights: AdamW, Muon or SGD. Each rule is one file in distopt/rules/, with its
// config keys, and a line in table.cpp there.
#pragma once

#include "megatron_core/backend/device.h"
#include "megatron_core/config/schema.h"
#include "megatron_core/module/logical.h"

namespace braid {

// What a MatrixRule computes in.
struct MatrixArithmetic {
  DType dtype = DType::Float32;
  MatmulPrecision precision = MatmulPrecision::Highest;
};

// The part of a rule that works on whole matrices. Such a matrix has one moment as its state.
class MatrixRule {
 public:
  // Advances the moment of some elements, and returns their values of the matrix to transform, in fp32.
  virtual Tensor propose(Device& device, const kernel::Update& update, const Tensor& moment) const = 0;
  // Turns the whole matrix of one linear map into its step, computing in the matrix's type.
  virtual Tensor transform(Device& device, const Tensor& matrix, MatmulPrecision precision) const = 0;
  // Moves some elements by their values of the step, which are in fp32.
  virtual void finish(Device& device, kernel::Update update, const Tensor& step) const = 0;

  // Replaces each linear map in a whole matrix with its step. `turns` is as in Segment.
  void transform_maps(Device& device, const Tensor& matrix, std::span<const int64_t> turns,
                      MatmulPrecision precision) const;

 protected:
  ~MatrixRule() = default;
};

// An instance holds its rule's settings. It keeps no state of a run, so all ranks share one.
class UpdateRule : Pinned {
 public:
  // A value of model.optim.name.
  struct Name {
    const char* text;
    bool implies_distributed = false;
  };

  UpdateRule(const char* own_title, std::vector<Name> own_names)
      : title(own_title), names(std::move(own_names)) {}
  virtual ~UpdateRule() = default;

  // Declares the rule's config keys. `optim` already says what a changed key means on resume, and that the
  // keys are unused in a run with another update rule.
  virtual void declare(const config::Section& optim) = 0;
  virtual void check() const {}

  // The names of the values that the rule keeps for each of a tensor's weights. The optimizer allocates,
  // shards, saves and loads them, and checkpoints know them by these names.
  virtual std::vector<std::string> state(const LogicalTensor& tensor) const = 0;
  // Updates one rank's flat shard of a bucket. `moments` is its state, in the order of the names. `step`
  // counts updates from 1.
  virtual void apply(Device& device, const kernel::Update& update, std::span<const Tensor> moments,
                     int64_t step) const = 0;

  // If not null, this takes the place of `apply` for the weights of linear layers.
  virtual const MatrixRule* for_matrices() const { return nullptr; }

  const UpdateRule* helper = nullptr;  // another rule of the table that this one calls, and takes the keys of
  const char* const title;             // the rule's name in messages
  const std::vector<Name> names;
};

// A new instance of each rule, with its default settings. The first is the default rule.
std::vector<std::shared_ptr<UpdateRule>> all_update_rules();

}  // namespace braid
