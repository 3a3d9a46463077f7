#include "models/peft/tuning_config.h"

#include <algorithm>

#include "megatron_core/support/lists.h"

namespace braid {

using config::OnResume;

void TuningConfig::declare(const config::Section& model, const peft::MethodPointer& method,
                           const config::Condition& is_fp32) {
  constexpr const char* kRestored = "the restored adapter has its own settings";
  static constexpr const char* kAllTrain = "model.peft.peft_scheme is none, so every weight trains";
  const auto why_not_chosen = [this, &method](std::string_view name) -> config::Reason {
    return [this, &method, name] {
      if (method && method->scheme() == name) return "";
      if (restore_from_path) return kRestored;
      return method ? "it is for another method" : kAllTrain;
    };
  };
  const auto adds_no_matrix = [this, &method] {
    const peft::Scheme* chosen = method ? find(method->scheme()) : nullptr;
    return !method || (chosen != nullptr && !chosen->traits.adds_matrices);
  };

  const config::Section keys = model.section("peft").on_resume(OnResume::SameModel);
  std::vector<std::pair<std::string, std::string_view>> choices{{std::string(kNone), kNone}};
  for (const auto& each : schemes) choices.emplace_back(each->traits.name, each->traits.name);
  choices.emplace_back(kQlora, kQlora);
  keys.choice("peft_scheme", scheme, choices,
              "The PEFT method to train on a frozen base. With none, every weight trains. qlora is lora with "
              "quantize_base.");
  keys.key("quantize_base", quantizes_base,
           "Keep the frozen base's linear layers in NF4. Default: as a restored adapter or a 4-bit base has "
           "it.")
      .unused_if([this] { return !is_used(); }, kAllTrain);
  const config::Section beside = keys.unused_if([this] { return !is_used(); }, kAllTrain)
                                     .unused_if([this] { return restore_from_path.has_value(); }, kRestored);
  beside.key("modules_to_save", parts.modules,
             "Modules that train whole beside the adapter, by the ends of their paths, as in peft.");
  beside
      .key("ensure_weight_tying", parts.keeps_tying,
           "Keep a tied embedding and output layer one table, where modules_to_save names either.")
      .unused_if([this] { return parts.modules.empty(); }, "modules_to_save is empty");
  beside
      .key("trainable_token_indices", parts.input_tokens,
           "Tokens whose rows of the embedding train beside the adapter. Added tokens need not be listed.")
      .at_least(0);
  using Biases = peft::BaseParts::Biases;
  beside.section("lora_tuning")
      .choice("bias", parts.biases,
              {{"none", Biases::None}, {"all", Biases::All}, {"lora_only", Biases::OfAdapted}},
              "Which of the base's biases train too.")
      .unused_when(why_not_chosen("lora"));
  keys.key("restore_from_path", restore_from_path,
           "An adapter's folder or hub name to continue from. It brings its own method, sizes and targets.")
      .names_files();
  keys.key("megatron_amp_O2", o2,
           "Keep 16-bit copies of the matrices that a PEFT method adds, whatever model.megatron_amp_O2 is. "
           "Default: true on a GPU.")
      .on_resume(OnResume::Free)
      .unused_if(is_fp32, "the precision is 32")
      .unused_if(adds_no_matrix, "no matrix is added to the model");
  for (const auto& each : schemes) {
    const config::Section own =
        keys.section(each->traits.section).unused_when(why_not_chosen(each->traits.name));
    each->declare({own.unused_if([this] { return restore_from_path.has_value(); }, kRestored),
                   own.on_resume(OnResume::Applies)});
  }
  tasks.declare(model, why_not_chosen(prompt::kTasksScheme));
}

peft::BaseParts TuningConfig::parts_in_effect() const {
  peft::BaseParts chosen = parts;
  if (method_name() != "lora") chosen.biases = peft::BaseParts::Biases::None;
  append_new(chosen.input_tokens, added_tokens);
  chosen.output_tokens = added_tokens;
  return chosen;
}

void TuningConfig::prepare_base(Model& base) const {
  const bool is_stored = base.quantization && base.quantization->is_stored;
  if (quantizes_base == false && (scheme == kQlora || is_stored)) {
    config::conflict(
        {"model.peft.quantize_base", "model.peft.peft_scheme", "model.restore_from_path"},
        "the base is in 4 bits under qlora, and if its files are; braid export widens such files");
  }
  if (quantizes_base == false) base.quantization.reset();
  if (quantizes_base.value_or(scheme == kQlora) && !base.quantization) base.quantization.emplace();
  if (!restore_from_path && !parts.modules.empty() && parts.unties(peft::BaseModel("", base)))
    base = base.untied();
}

const peft::Scheme* TuningConfig::find(std::string_view name) const {
  const auto found = std::ranges::find(schemes, name, [](const auto& each) { return each->traits.name; });
  return found == schemes.end() ? nullptr : found->get();
}

std::string_view TuningConfig::restored_as(std::string_view name) const {
  const peft::Scheme* found = find(name);
  return found != nullptr ? found->traits.restored_as : name;
}

}  // namespace braid
