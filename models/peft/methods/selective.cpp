#include "models/peft/methods/selective.h"

#include <algorithm>
#include <array>

#include "megatron_core/support/text.h"
#include "models/blocks/gpt_model.h"
#include "models/peft/stored_adapter.h"
#include "models/stored_settings.h"

namespace braid::peft {
namespace {

constexpr auto kNemoNames = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"model.embed_tokens", "embedding.word_embeddings"},
     {"model.embed_positions", "embedding.position_embeddings"},
     {"model.norm", "decoder.final_layernorm"},
     {"model.layers", "decoder.layers"},
     {"lm_head", "output_layer"},
     {"self_attn", "self_attention"},
     {"post_attention_layernorm", "pre_mlp_layernorm"},
     {"q_norm", "q_layernorm"},
     {"k_norm", "k_layernorm"},
     {"q_proj", "linear_qkv"},
     {"k_proj", "linear_qkv"},
     {"v_proj", "linear_qkv"},
     {"o_proj", "linear_proj"},
     {"gate_proj", "linear_fc1"},
     {"up_proj", "linear_fc1"},
     {"down_proj", "linear_fc2"}});

class Selective final : public Mergeable {
 public:
  Selective(SelectiveConfig config, const BaseModel& base) : Mergeable(base), config_(std::move(config)) {
    if (config_.names.empty()) refuse("tunable_base_param_names is empty");
    for (const std::string& name : config_.names) {
      if (std::ranges::any_of(base.files.places,
                              [&](const auto& entry) { return matches(name, entry.first); }))
        continue;
      refuse("'{}' matches no parameter. It must be some whole parts of a name such as {}, or NeMo's for it",
             name, base.files.places.at(base.projections.front().weight).name);
    }
    inspect_model(base.stored.config, [&](Module& model, const RankGroups& /*groups*/) {
      for (const Parameter* parameter : model.parameters()) require_whole(parameter->spec());
    });
  }

  Scheme scheme() const override { return Scheme::Selective; }
  void attach(Module& /*stage*/, const RankGroups& /*groups*/) const override {}
  bool trains(const ParameterSpec& spec) const override { return is_chosen(spec.segments.front().name); }

  void merge(const HostTensors& own, const Piece& rows, std::span<float> values) const override {
    if (own.contains(rows.name)) own.read({}, rows, values);
  }
  bool unties_output() const override { return false; }

  StoredAdapter store(const HostTensors& own) const override {
    StoredAdapter stored = StoredAdapter::of("BRAID_SELECTIVE", base());
    stored.config["selective_tuning"] = settings_as_json(config_);
    stored.put_as_they_are(own);
    return stored;
  }

 private:
  // In Hugging Face's spelling of the tensor's name, or in NeMo's.
  bool matches(const std::string& name, const std::string& tensor) const {
    std::string nemo = tensor;
    for (const auto& [from, to] : kNemoNames) nemo = replace_all(nemo, from, to);
    return std::ranges::any_of(
        std::array{base().files.places.at(tensor).name, nemo}, [&](const std::string& path) {
          return ("." + path + ".").find("." + lowercase(name) + ".") != std::string::npos;
        });
  }

  bool is_chosen(const std::string& tensor) const {
    return std::ranges::any_of(config_.names, [&](const std::string& name) { return matches(name, tensor); });
  }

  void require_whole(const ParameterSpec& spec) const {
    const std::string& first = spec.segments.front().name;
    for (const Segment& segment : spec.segments) {
      if (is_chosen(segment.name) == is_chosen(first)) continue;
      refuse(
          "{} and {} are fused, and train together or not at all; name both, or use linear_qkv or linear_fc1",
          first, segment.name);
    }
  }

  SelectiveConfig config_;
};

}  // namespace

void SelectiveConfig::declare(const config::Section& selective) {
  selective.key(
      "tunable_base_param_names", names,
      "Parts of the names, NeMo's or Hugging Face's, of the parameters that train: self_attention, bias.");
}

MethodPointer make_selective(const SelectiveConfig& config, const BaseModel& base) {
  return std::make_shared<Selective>(config, base);
}

MethodPointer restore_selective(StoredAdapter& stored, const BaseModel& base, HostTensors& own) {
  stored.allow_only({"selective_tuning"});
  MethodPointer method =
      make_selective(settings_from_json<SelectiveConfig>(stored.config.at("selective_tuning")), base);
  stored.take_as_they_are(*method, own);
  return method;
}

}  // namespace braid::peft
