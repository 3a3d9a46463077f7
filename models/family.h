// A model family, such as GPT-2 or Qwen3: how its config.json reads and writes, how its files name tensors,
// and how its layers are made. Each family is one file in models/families/, and a line in table.cpp there.
#pragma once

#include "megatron_core/io/json_fwd.h"
#include "models/model.h"

namespace braid {

// How a family's files differ from its logical tensors.
struct TensorNames {
  // Each replaces a part of a logical name. Tensors that end up with one name are stacked, in the model's
  // order.
  std::vector<std::pair<std::string_view, std::string_view>> renamings;
  bool transposes_linear_weights = false;  // stored as [in, out]; never the output layer's
  std::string base_prefix;                 // a model that was saved without its head has names that lack this
  std::vector<std::string_view>
      buffers;  // endings of stored tensors that the config determines, and braid skips

  std::string renamed(std::string logical_name) const;
};

class ModelFamily : Pinned {
 public:
  // `class_name` goes under `architectures` in config.json, unless it is empty.
  ModelFamily(std::string type, std::string class_name)
      : model_type(std::move(type)), transformers_class(std::move(class_name)) {}
  virtual ~ModelFamily() = default;

  // Fills the model from a config.json. It must refuse, by name, any setting that it cannot honour.
  virtual void read(const Json& file, Model& model) const = 0;
  // The inverse. The caller adds model_type, architectures, vocab_size, tie_word_embeddings and the token
  // ids.
  virtual Json write(const Model& model) const = 0;
  virtual TensorNames tensor_names() const { return {}; }
  virtual std::unique_ptr<Architecture> make(const Model& model, const RankGroups& groups) const = 0;

  // How many tokens the model's positions reach.
  virtual int64_t longest_sequence(const Model& model) const { return model.config.max_positions; }
  // NeMo's name for a logical tensor, which selective tuning accepts too.
  virtual std::string nemo_name(const std::string& tensor) const { return tensor; }
  // If the family's files can hold a model that was trained from scratch with these settings: the settings to
  // write. They may add biases that the family cannot leave out, which are then written as zeros.
  virtual std::optional<GptConfig> holds(const GptConfig& /*trained*/) const { return std::nullopt; }

  // The next two are for the family that a program trains from scratch: its config keys, and its form in
  // files.
  virtual void declare(Model& model, const config::Section& keys,
                       const config::Condition& is_restored) const {
    model.config.declare(keys, keys, is_restored);
  }
  virtual Model stored_form(const Model& trained) const { return trained; }

  const std::string model_type;
  const std::string transformers_class;
};

}  // namespace braid
