#include "models/peft/tuning_config.h"

#include <array>

#include "megatron_core/support/text.h"

namespace braid {
namespace {

using peft::Scheme;
using Encoder = prompt::EncoderConfig::Kind;

constexpr std::array kSchemeNames{"none",   "lora",    "adapter",   "ia3",
                                  "prompt", "ptuning", "selective", "multi-task prompt"};

constexpr auto kSections =
    std::to_array<std::pair<std::string_view, Scheme>>({{"model.peft.lora_tuning.", Scheme::Lora},
                                                        {"model.peft.adapter_tuning.", Scheme::Adapter},
                                                        {"model.peft.ia3_tuning.", Scheme::Ia3},
                                                        {"model.peft.prompt_tuning.", Scheme::Prompt},
                                                        {"model.peft.p_tuning.", Scheme::PTuning},
                                                        {"model.peft.selective_tuning.", Scheme::Selective},
                                                        {"model.prompt_tuning.", Scheme::Tasks},
                                                        {"model.p_tuning.", Scheme::Tasks}});

const char* why_encoder_lacks(std::string_view name, const prompt::EncoderConfig& encoder) {
  const bool is_used = name == "num_layers" ? encoder.kind == Encoder::Mlp || encoder.kind == Encoder::Lstm
                       : name == "dropout"  ? encoder.kind == Encoder::Lstm && encoder.layers > 1
                       : name == "init_std" ? encoder.kind == Encoder::GeluMlp
                                            : encoder.kind != Encoder::Embedding || name == "encoder_type" ||
                                                  name == "virtual_tokens";
  return is_used ? nullptr : "this encoder has no use for it";
}

const char* why_tasks_lack(std::string_view path, std::string_view name, const prompt::TasksConfig& tasks) {
  if (path.starts_with("model.p_tuning.")) {
    return tasks.style == prompt::TasksConfig::Style::PTuning ? why_encoder_lacks(name, tasks.encoder)
                                                              : "virtual_prompt_style is not p-tuning";
  }
  if (path.starts_with("model.prompt_tuning.") && tasks.new_encoder().kind != Encoder::Embedding)
    return "an encoder starts at random";
  const bool is_for_one_template =
      path == "model.answer_only_loss" ||
      (path.starts_with("model.data.") && (name == "prompt_template" || name == "label_key" ||
                                           name == "chat_template" || name.starts_with("truncation_")));
  return is_for_one_template ? "each task has its own template" : nullptr;
}

}  // namespace

const char* name_of(Scheme scheme) { return kSchemeNames[static_cast<size_t>(scheme)]; }

void TuningConfig::declare(const config::Section& model) {
  const config::Section peft = model.section("peft");
  std::vector<std::pair<std::string, Scheme>> schemes(static_cast<size_t>(Scheme::Tasks));
  for (size_t index = 0; index < schemes.size(); ++index)
    schemes[index] = {kSchemeNames[index], static_cast<Scheme>(index)};
  peft.choice("peft_scheme", scheme, schemes,
              "What trains on a frozen base. With none, every weight trains.");
  peft.key("restore_from_path", restore_from_path,
           "An adapter's folder or hub name to continue from. Its method, sizes and targets count.")
      .names_files();
  peft.key("megatron_amp_O2", o2, "O2 for the matrices that a method adds, whatever the base's setting.");
  lora.declare(peft.section("lora_tuning"));
  bottleneck.declare(peft.section("adapter_tuning"));
  ia3_layers.declare(peft.section("ia3_tuning"));
  selective.declare(peft.section("selective_tuning"));
  leading.declare(peft);
  tasks.declare(model);
}

const char* TuningConfig::why_unused(std::string_view path, Scheme method) const {
  const std::string_view name = last_name(path);
  for (const auto& [section, owner] : kSections) {
    if (!path.starts_with(section)) continue;
    if (restore_from_path && !(owner == method && name == "adapter_dropout"))
      return "the restored adapter has its own settings";
    if (method == Scheme::None) return "model.peft.peft_scheme is none, so every weight trains";
    if (owner != method) return "it is for another method";
    if (owner == Scheme::PTuning) return why_encoder_lacks(name, leading.encoder);
  }
  if (path == "model.existing_tasks" && !tasks.restore_path) return "there is no restore_path";
  if (path == "model.peft.megatron_amp_O2" &&
      (method == Scheme::None || method == Scheme::Ia3 || method == Scheme::Selective)) {
    return "no matrix is added to the model";
  }
  return method == Scheme::Tasks ? why_tasks_lack(path, name, tasks) : nullptr;
}

}  // namespace braid
