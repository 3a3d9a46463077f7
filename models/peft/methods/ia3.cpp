// IA3: trained factors, which start at 1, on the keys, the values and the MLP's activation.
#include <algorithm>

#include "models/peft/module_patterns.h"
#include "models/peft/scheme.h"
#include "models/peft/stored_adapter.h"
#include "parallel/layers/linear.h"

namespace braid::peft {
namespace {

constexpr const char* kSuffix = ".ia3_l";

// One vector of factors. It scales a projection's outputs, or the inputs of the whole fused layer that starts
// with that projection.
struct Factors {
  Projection projection;
  bool on_inputs = false;

  LogicalTensor tensor() const {
    return {.name = projection.name + kSuffix,
            .rows = on_inputs ? projection.inputs : projection.outputs,
            .is_vector = true};
  }
};

class Ia3Layer final : public Wrapper {
 public:
  Ia3Layer(std::unique_ptr<Module> inner, const LinearShard& layer, const std::vector<Factors>& all,
           const RankGroups& groups)
      : Wrapper(std::move(inner)) {
    for (const Factors& factors : all) {
      const LogicalTensor tensor = factors.tensor();
      const ParameterSpec spec{
          .segments = {{tensor.name, tensor.rows}}, .is_vector = true, .initializer = {.mean = 1}};
      if (factors.on_inputs) {
        before_.push_back({&add_parameter(layer.along_inputs(spec), groups.tensor_share())});
      } else {
        after_.push_back({&add_parameter(layer.along_outputs(spec), groups.tensor_share()),
                          layer.first_column_of(factors.projection.name)});
      }
    }
  }

  Variable forward(Pass& pass, const Variable& input) override {
    const Variable output = inner_(pass, before_.empty() ? input : ops::scale_columns(pass, input, before_));
    return after_.empty() ? output : ops::scale_columns(pass, output, after_);
  }

 private:
  std::vector<ops::ColumnFactors> before_, after_;
};

class Ia3 final : public Mergeable {
 public:
  Ia3(std::vector<Factors> all, const BaseModel& base) : Mergeable(base), all_(std::move(all)) {}

  std::string_view scheme() const override { return "ia3"; }

  void attach(Module& stage, const RankGroups& groups) const override {
    for (const auto& [slot, layer] : stage.slots_of<LinearShard>()) {
      std::vector<Factors> own;
      for (const Factors& factors : all_) {
        if (factors.projection.fused == layer->shape().outputs.front().name) own.push_back(factors);
      }
      if (!own.empty()) slot->wrap<Ia3Layer>(*layer, own, groups);
    }
  }

  // Factors on the outputs also scale the bias.
  void merge(const HostTensors& own, const Piece& rows, std::span<float> values) const override {
    const std::string name = rows.name.substr(0, rows.name.rfind('.'));
    const auto projection = std::ranges::find(base().projections, name, &Projection::name);
    if (projection == base().projections.end()) return;
    for (const Factors& factors : all_) {
      const bool applies =
          factors.on_inputs ? factors.projection.fused == projection->fused && rows.name.ends_with(".weight")
                            : factors.projection.name == name;
      if (!applies) continue;
      const std::span<const float> vector = own.values(factors.tensor().name);
      const int64_t width = rows.columns.size();
      for (int64_t i = 0; i < rows.size(); ++i)
        values[i] *= vector[factors.on_inputs ? i % width : rows.rows.begin + i / width];
    }
  }

  bool unties_output() const override { return all_.back().projection.is_output_layer(); }

  // A Hugging Face module may have outputs that IA3 does not scale, such as the queries in GPT-2's c_attn.
  // Their stored factors are 1.
  StoredAdapter store(const HostTensors& own) const override {
    StoredAdapter stored = StoredAdapter::of("IA3", base());
    std::set<std::string> on_inputs;
    std::set<std::string> on_outputs;
    for (const Projections& module : base().modules()) {
      const std::string& path = module.front().module;
      for (const Factors& factors : all_) {
        if (factors.projection.module != path) continue;
        (factors.on_inputs ? on_inputs : on_outputs).insert(path);
        StoredAdapter::Array& array = stored.tensors[StoredAdapter::key(path) + kSuffix];
        array.shape = stored_shape(module, factors.on_inputs);
        array.values.resize(array.shape[0] * array.shape[1], 1);
        std::ranges::copy(own.values(factors.tensor().name), &array.values[factors.projection.rows.begin]);
      }
    }
    std::set<std::string> targets = endings_of(on_outputs, base());
    targets.merge(endings_of(on_inputs, base()));
    stored.config.update({{"target_modules", targets},
                          {"feedforward_modules", endings_of(on_inputs, base())},
                          {"fan_in_fan_out", base().files.names.transposes_linear_weights}});
    return stored;
  }

  static std::vector<int64_t> stored_shape(const Projections& module, bool on_inputs) {
    if (on_inputs) return {1, module.front().inputs};
    return {module.back().rows.end, 1};
  }

 private:
  std::vector<Factors> all_;
};

class Ia3Scheme final : public Scheme {
 public:
  Ia3Scheme()
      : Scheme({.name = "ia3",
                .section = "ia3_tuning",
                .peft_type = "IA3",
                .learning_rate = 1e-2,
                .adds_matrices = false}) {}

  void declare(const SchemeKeys& keys) override { layers_.declare(keys.fixed); }

  MethodPointer make(const BaseModel& base, const TokenizerSource& /*tokenizer*/) const override {
    std::vector<Factors> all;
    using enum LinearRole;
    const auto has = [&](LinearRole role) {
      return std::ranges::count(base.projections, role, &Projection::role) > 0;
    };
    std::vector roles{has(QueryKeyValue) ? QueryKeyValue : Key, Down};
    if (has(Value)) roles.push_back(Value);  // a model may take its values from the keys' projection
    for (const Projection& projection : base.select_roles(roles, layers_, "ia3"))
      all.push_back({projection, projection.role == LinearRole::Down});
    return std::make_shared<Ia3>(std::move(all), base);
  }

  MethodPointer restore(StoredAdapter& stored, const BaseModel& base, HostTensors& own) const override {
    // peft may have put factors on any linear layer's outputs or inputs.
    stored.allow_only(
        {"target_modules", "exclude_modules", "feedforward_modules", "fan_in_fan_out", "init_ia3_weights"});
    std::vector<Factors> all;
    for (const Projections& module : targeted_modules(stored.config, base)) {
      const Projection& first = module.front();
      const bool on_inputs = names_module(stored.config.value("feedforward_modules", Json()), first.module);
      if (on_inputs &&
          std::ranges::count(base.projections, first.fused, &Projection::fused) != std::ssize(module)) {
        refuse(
            "braid cannot honour feedforward_modules with {}, whose input it shares with another projection",
            first.module);
      }
      const std::vector<float> values =
          stored.take(StoredAdapter::key(first.module) + kSuffix, Ia3::stored_shape(module, on_inputs));
      for (const Projection& projection : on_inputs ? Projections{first} : module) {
        const LogicalTensor tensor = all.emplace_back(Factors{projection, on_inputs}).tensor();
        own.add(tensor, std::span(values).subspan(projection.rows.begin, tensor.rows));
      }
    }
    return std::make_shared<Ia3>(std::move(all), base);
  }

 private:
  LayerSelection layers_;
};

}  // namespace

std::shared_ptr<Scheme> ia3_scheme() { return std::make_shared<Ia3Scheme>(); }

}  // namespace braid::peft
