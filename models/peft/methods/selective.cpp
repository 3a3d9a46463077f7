// Selective tuning: some of the base's own parameters train, and nothing is added.
#include <algorithm>
#include <array>

#include "megatron_core/support/text.h"
#include "models/peft/scheme.h"
#include "models/peft/stored_adapter.h"
#include "models/peft/trained_tensors.h"
#include "models/settings/stored_settings.h"

namespace braid::peft {
namespace {

struct SelectiveConfig {
  std::vector<std::string> names;

  void declare(const config::Section& selective) {
    selective.key(
        "tunable_base_param_names", names,
        "Parts of the names, NeMo's or Hugging Face's, of the parameters that train: self_attention, bias.");
  }
};

// The constructor refuses a name that matches nothing.
class Selective final : public Mergeable {
 public:
  Selective(SelectiveConfig config, const BaseModel& base)
      : Mergeable(base), config_(std::move(config)), tensors_(base, [this](const std::string& tensor) {
          return std::ranges::any_of(config_.names,
                                     [&](const std::string& name) { return matches(name, tensor); });
        }) {
    if (config_.names.empty()) refuse("tunable_base_param_names is empty");
    for (const std::string& name : config_.names) {
      if (std::ranges::any_of(tensors_.own_names(),
                              [&](const auto& names) { return matches(name, names.first); }))
        continue;
      refuse("'{}' matches no parameter. It must be some whole parts of a name such as {}, or NeMo's for it",
             name, base.files.places.at(base.projections.front().weight).name);
    }
  }

  std::string_view scheme() const override { return "selective"; }
  void attach(Module& stage, const RankGroups& groups) const override { tensors_.attach(stage, groups); }
  bool trains(const ParameterSpec& spec) const override { return tensors_.trains(spec); }
  void initialize(const WeightSource& base, HostTensors& fresh) const override {
    tensors_.initialize(base, fresh);
  }

  void merge(const HostTensors& own, const Piece& rows, std::span<float> values) const override {
    tensors_.merge(own, rows, values);
  }
  bool unties_output() const override { return false; }

  StoredAdapter store(const HostTensors& own) const override {
    StoredAdapter stored = StoredAdapter::of("BRAID_SELECTIVE", base());
    stored.config["selective_tuning"] = settings_as_json(config_);
    stored.put_as_they_are(own);
    return stored;
  }

 private:
  // Whether `name` is some whole components of the tensor's name, as Hugging Face or NeMo spells it.
  bool matches(const std::string& name, const std::string& tensor) const {
    return std::ranges::any_of(
        std::array{base().files.places.at(tensor).name, base().model.nemo_name(tensor)},
        [&](const std::string& path) { return path_has(lowercase(path), lowercase(name)); });
  }

  SelectiveConfig config_;
  TrainedTensors tensors_;
};

class SelectiveScheme final : public Scheme {
 public:
  SelectiveScheme()
      : Scheme({.name = "selective",
                .section = "selective_tuning",
                .peft_type = "BRAID_SELECTIVE",
                .learning_rate = 1e-3,
                .adds_matrices = false}) {}

  void declare(const SchemeKeys& keys) override { config_.declare(keys.fixed); }

  MethodPointer make(const BaseModel& base, const TokenizerSource& /*tokenizer*/) const override {
    return std::make_shared<Selective>(config_, base);
  }

  MethodPointer restore(StoredAdapter& stored, const BaseModel& base, HostTensors& own) const override {
    stored.allow_only({"selective_tuning"});
    MethodPointer method = std::make_shared<Selective>(
        settings_from_json<SelectiveConfig>(stored.config.at("selective_tuning")), base);
    stored.take_as_they_are(*method, own);
    return method;
  }

 private:
  SelectiveConfig config_;
};

}  // namespace

std::shared_ptr<Scheme> selective_scheme() { return std::make_shared<SelectiveScheme>(); }

}  // namespace braid::peft
