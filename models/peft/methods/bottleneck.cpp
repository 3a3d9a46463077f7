// NeMo's adapters: norm, down, swish and up, added to the output of attention and to that of the MLP.
#include <algorithm>

#include "models/peft/scheme.h"
#include "models/peft/stored_adapter.h"
#include "models/settings/stored_settings.h"
#include "parallel/layers/dropout.h"
#include "parallel/layers/linear.h"
#include "parallel/layers/norm.h"

namespace braid::peft {
namespace {

struct BottleneckConfig {
  enum class NormPosition { Before, After };

  int64_t width = 32;
  std::optional<float> dropout;
  NormPosition norm_position = NormPosition::Before;
  LayerSelection layers;
  LowRankInit init;

  void declare(const SchemeKeys& keys) {
    keys.fixed.key("adapter_dim", width, "The bottleneck's width.").at_least(1).below(1 << 16);
    keys.adjustable
        .key("adapter_dropout", dropout,
             "Dropout on an adapter's output. Default: a restored adapter's, else 0.")
        .at_least(0)
        .below(1);
    keys.fixed.choice("norm_position", norm_position,
                      {{"pre", NormPosition::Before}, {"post", NormPosition::After}},
                      "Whether an adapter's LayerNorm comes first or last.");
    layers.declare(keys.fixed);
    init.declare(keys.fixed);
  }
};

// The adapter stands between the tensor-parallel regions and is replicated, so it sends nothing, and may have
// any width.
class BottleneckLayer final : public Wrapper {
 public:
  BottleneckLayer(std::unique_ptr<Module> inner, const Projection& after, const BottleneckConfig& config,
                  const RankGroups& groups)
      : Wrapper(std::move(inner)), norm_position_(config.norm_position) {
    const std::string name = after.module + ".adapter";
    const auto linear = [&](const char* suffix, int64_t outputs, int64_t inputs, LowRankInit::Kind init) {
      const LinearShape shape{.outputs = {{name + suffix, outputs}},
                              .inputs = inputs,
                              .deviation = LowRankInit::deviation(init, outputs, inputs)};
      return &add_child<ReplicatedLinear>(shape, groups);
    };
    norm_ = &add_child<Norm>(
        NormShape{.name = name + ".norm", .width = after.outputs, .epsilon = 1e-5F, .bias = true}, groups);
    down_ = linear(".down", config.width, after.outputs, config.init.down);
    up_ = linear(".up", after.outputs, config.width, config.init.up);
    dropout_ = &add_child<Dropout>(DropoutSite{name, config.dropout.value_or(0)}, groups);
  }

  Variable forward(Pass& pass, const Variable& input) override {
    const bool norm_first = norm_position_ == BottleneckConfig::NormPosition::Before;
    const Variable output = inner_(pass, input);
    Variable path = (*down_)(pass, norm_first ? (*norm_)(pass, output) : output);
    path = (*up_)(pass, ops::activation(pass, path, ActivationKind::Silu, false));
    return ops::add(pass, output, (*dropout_)(pass, norm_first ? path : (*norm_)(pass, path)));
  }

 private:
  BottleneckConfig::NormPosition norm_position_;
  Child* norm_;
  Child* down_;
  Child* up_;
  Child* dropout_;
};

class Bottleneck final : public Method {
 public:
  Bottleneck(const BottleneckConfig& config, const BaseModel& base)
      : Method(base),
        config_(config),
        after_(base.select_roles({LinearRole::AttentionOutput, LinearRole::Down}, config.layers, "adapter")) {
    config.init.check();
  }

  std::string_view scheme() const override { return "adapter"; }

  void attach(Module& stage, const RankGroups& groups) const override {
    for (const auto& [slot, layer] : stage.slots_of<RowParallelLinear>()) {
      const auto after = std::ranges::find(after_, layer->parameters().front()->name(), &Projection::weight);
      if (after != after_.end()) slot->wrap<BottleneckLayer>(*after, config_, groups);
    }
  }

  StoredAdapter store(const HostTensors& own) const override {
    StoredAdapter stored = StoredAdapter::of("BRAID_ADAPTER", base());
    stored.config["adapter_tuning"] = settings_as_json(config_);
    stored.put_as_they_are(own);
    return stored;
  }

 private:
  BottleneckConfig config_;
  Projections after_;
};

class BottleneckScheme final : public Scheme {
 public:
  BottleneckScheme()
      : Scheme({.name = "adapter",
                .section = "adapter_tuning",
                .peft_type = "BRAID_ADAPTER",
                .learning_rate = 5e-4}) {}

  void declare(const SchemeKeys& keys) override { config_.declare(keys); }

  MethodPointer make(const BaseModel& base, const TokenizerSource& /*tokenizer*/) const override {
    return std::make_shared<Bottleneck>(config_, base);
  }

  MethodPointer restore(StoredAdapter& stored, const BaseModel& base, HostTensors& own) const override {
    stored.allow_only({"adapter_tuning"});
    auto config = settings_from_json<BottleneckConfig>(stored.config.at("adapter_tuning"));
    if (config_.dropout) config.dropout = config_.dropout;
    MethodPointer method = std::make_shared<Bottleneck>(config, base);
    stored.take_as_they_are(*method, own);
    return method;
  }

 private:
  BottleneckConfig config_;
};

}  // namespace

std::shared_ptr<Scheme> bottleneck_scheme() { return std::make_shared<BottleneckScheme>(); }

}  // namespace braid::peft
