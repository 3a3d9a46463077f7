#include "models/peft/methods/prompt/prompt_config.h"

namespace braid::prompt {

using config::OnResume;

namespace {

constexpr const char* kNoUse = "this encoder has no use for it";

}  // namespace

config::Section EncoderConfig::with_encoder(const config::Section& p_tuning) const {
  return p_tuning.unused_if([this] { return kind == Kind::Embedding; }, kNoUse);
}

const EncoderConfig& EncoderConfig::checked() const {
  if (kind == Kind::Mlp && layers < 2) refuse("the mlp encoder needs num_layers of at least 2");
  return *this;
}

void EncoderConfig::declare(const config::Section& p_tuning) {
  p_tuning.choice(
      "encoder_type", kind,
      {{"tpmlp", Kind::GeluMlp}, {"mlp", Kind::Mlp}, {"lstm", Kind::Lstm}, {"embedding", Kind::Embedding}},
      "The prompt encoder. tpmlp: two layers with GELU. mlp: num_layers with ReLU. lstm: a bidirectional "
      "LSTM before two layers. embedding: none.");
  p_tuning.key("num_layers", layers, "Layers of the mlp encoder, at least 2, or of the lstm encoder.")
      .unused_if([this] { return kind != Kind::Mlp && kind != Kind::Lstm; }, kNoUse)
      .at_least(1)
      .below(100);
  p_tuning.key("dropout", dropout, "Dropout between the lstm encoder's layers.")
      .unused_if([this] { return kind != Kind::Lstm || layers == 1; }, kNoUse)
      .at_least(0)
      .below(1);
  p_tuning.key("init_std", deviation, "Standard deviation of the tpmlp encoder's new weights.")
      .unused_if([this] { return kind != Kind::GeluMlp; }, kNoUse)
      .at_least(1e-12);
}

void TasksConfig::declare(const config::Section& model, const config::Reason& why_no_tasks) {
  const config::Section fixed = model.on_resume(OnResume::SameModel);
  fixed.choice("virtual_prompt_style", style,
               {{"prompt-tuning", Style::PromptTuning}, {"p-tuning", Style::PTuning}},
               "Whether a new task trains its vectors directly, or through an encoder. Default: directly.");
  fixed.records("task_templates", templates, "The tasks of multi-task prompt learning.");
  fixed.key("new_tasks", new_tasks, "The tasks to train.");
  fixed
      .key("restore_path", restore_path,
           "The final/ of an earlier multi-task run. All of its tasks are kept.")
      .names_files();
  fixed.key("existing_tasks", existing_tasks, "Tasks that restore_path must have, and that must not change.")
      .on_resume(OnResume::Applies)
      .unused_if([this] { return !restore_path; }, "there is no restore_path");

  const config::Section plain =
      model.section("prompt_tuning")
          .on_resume(OnResume::Applies)
          .unused_when(why_no_tasks)
          .unused_if([this] { return new_encoder().kind != EncoderConfig::Kind::Embedding; },
                     "an encoder starts at random");
  plain.key("new_prompt_init_methods", init_methods,
            "How each of new_tasks starts: text or random. Default: text if it has a new_prompt_init_text.");
  plain.key("new_prompt_init_text", init_texts, "The text that each of new_tasks starts as, or null.");

  const config::Section p_tuning =
      fixed.section("p_tuning")
          .unused_when(why_no_tasks)
          .unused_if([this] { return style != Style::PTuning; }, "virtual_prompt_style is not p-tuning");
  encoder.with_encoder(p_tuning)
      .key("encoder_hidden", encoder.hidden, "Width inside the encoder. Default: half of hidden_size.")
      .at_least(1)
      .below(kPromptSizeLimit);
  encoder.declare(p_tuning);
}

}  // namespace braid::prompt
