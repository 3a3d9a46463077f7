// A PEFT method: a way of tuning a frozen base model. A Method describes the whole model, so all ranks share
// the same one.
#pragma once

#include <map>
#include <set>

#include "megatron_core/data/finetuning/task.h"
#include "megatron_core/module/host_tensors.h"
#include "models/peft/base_model.h"

namespace braid {
class Module;
class RankGroups;
}  // namespace braid

namespace braid::peft {

struct StoredAdapter;
class Mergeable;

// A method's "own" tensors are the tensors that it adds, and the base's tensors that it trains.
class Method : Pinned {
 public:
  explicit Method(BaseModel base) : base_(std::move(base)) {}
  virtual ~Method() = default;

  const BaseModel& base() const { return base_; }
  // The method's name in model.peft.peft_scheme.
  virtual std::string_view scheme() const = 0;

  // Adds the method's modules to one rank's stage. The stage may be inside any wrappers.
  virtual void attach(Module& stage, const RankGroups& groups) const = 0;
  virtual bool trains(const ParameterSpec& /*of_the_base*/) const { return false; }
  virtual VirtualPrompts prompts() const { return {}; }
  // The paths of the Hugging Face modules that peft wraps for this method.
  virtual std::set<std::string> wrapped_modules() const { return {}; }
  // False if the method computes a base's linear layer itself, and so would pass over a part that trains.
  virtual bool takes_unfused_layers() const { return true; }
  // Null if the result cannot be merged into the base's weights.
  virtual const Mergeable* as_mergeable() const { return nullptr; }

  // `fresh` has random values for the tensors that were not restored. Overwrites the tensors that must start
  // with other values.
  virtual void initialize(const WeightSource& /*base*/, HostTensors& /*fresh*/) const {}
  virtual StoredAdapter store(const HostTensors& own) const = 0;

 private:
  BaseModel base_;
};

using MethodPointer = std::shared_ptr<const Method>;

// A method whose result can be merged into the base's weights.
class Mergeable : public Method {
 public:
  using Method::Method;

  const Mergeable* as_mergeable() const override { return this; }
  // On entry, `values` holds some whole rows of a logical tensor: the base's, or the method's own if it has a
  // tensor of that name. On return, it holds the merged model's.
  virtual void merge(const HostTensors& own, const Piece& rows, std::span<float> values) const = 0;
  // Whether the method changes the output layer or the embedding alone, so that the two cannot stay tied.
  virtual bool unties_output() const = 0;
};

// Freezes the stage's parameters, except those that the method trains, and attaches the method. The matrices
// that the method adds get `matrix_type`.
void tune(Module& stage, const Method& method, const RankGroups& groups, DType matrix_type = DType::Float32);
// The specs of the method's own parameters, over the whole model.
std::vector<ParameterSpec> own_parameters(const Method& method);
std::vector<LogicalTensor> trainable_tensors(const Method& method);

// `by_layer` has what a method puts on each fused layer, by LinearMap::fused. Returns the items of this
// layer, each as a list of one; or of a stack, each as a list of the like items of all experts.
template <class Item>
std::vector<std::vector<Item>> side_by_side(const LinearShape& layer,
                                            const std::map<std::string, std::vector<Item>>& by_layer) {
  std::vector<std::vector<Item>> lists;
  for (const std::string& name : layer.fused_names()) {
    const auto found = by_layer.find(name);
    if (found == by_layer.end()) continue;
    lists.resize(found->second.size());
    for (size_t i = 0; i < lists.size(); ++i) lists[i].push_back(found->second[i]);
  }
  return lists;
}

// NeMo's `column_init_method` and `row_init_method`: how the down and up matrices of a low-rank path start.
struct LowRankInit {
  enum class Kind { Xavier, Kaiming, Normal, Zero };

  Kind down = Kind::Xavier;
  Kind up = Kind::Zero;

  void declare(const config::Section& method);
  void check() const;
  static float deviation(Kind kind, int64_t outputs, int64_t inputs);
};

}  // namespace braid::peft
