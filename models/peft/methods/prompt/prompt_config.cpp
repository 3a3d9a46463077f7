#include "models/peft/methods/prompt/prompt_config.h"

namespace braid::prompt {
namespace {

constexpr double kSizeLimit = 1 << 16;

}  // namespace

void EncoderConfig::declare(const config::Section& p_tuning) {
  p_tuning.choice(
      "encoder_type", kind,
      {{"tpmlp", Kind::GeluMlp}, {"mlp", Kind::Mlp}, {"lstm", Kind::Lstm}, {"embedding", Kind::Embedding}},
      "Two layers with GELU; num_layers with ReLU; a bidirectional LSTM before two layers; or none.");
  p_tuning.key("num_layers", layers, "Layers of the mlp, at least 2, or of the lstm.").at_least(1).below(100);
  p_tuning.key("dropout", dropout, "Dropout between the lstm's layers.").at_least(0).below(1);
  p_tuning.key("init_std", deviation, "Standard deviation of the tpmlp's new weights.").at_least(1e-12);
}

void LeadingPromptConfig::declare(const config::Section& peft) {
  const config::Section plain = peft.section("prompt_tuning");
  plain.key("virtual_tokens", tokens, "The prompt's length. Default: that of init_text, else 20.")
      .at_least(1)
      .below(kSizeLimit);
  plain.key("init_text", init_text,
            "The prompt starts as this text's embeddings, repeated. Default: at random.");

  const config::Section p_tuning = peft.section("p_tuning");
  p_tuning.key("virtual_tokens", encoded_tokens, "The prompt's length.").at_least(1).below(kSizeLimit);
  p_tuning.key("embedding_dim", encoder.embedding_width, "Width of the encoder's input.")
      .at_least(1)
      .below(kSizeLimit);
  p_tuning.key("bottleneck_dim", encoder.hidden, "Width inside the encoder.").at_least(1).below(kSizeLimit);
  encoder.declare(p_tuning);
}

void TasksConfig::declare(const config::Section& model) {
  model.choice("virtual_prompt_style", style,
               {{"prompt-tuning", Style::PromptTuning}, {"p-tuning", Style::PTuning}},
               "Whether a new task trains its vectors directly, or through an encoder. Default: directly.");
  model.records("task_templates", templates, "The tasks of multi-task prompt learning.");
  model.key("new_tasks", new_tasks, "The tasks to train.");
  model
      .key("restore_path", restore_path,
           "The final/ of an earlier multi-task run. All of its tasks are kept.")
      .names_files();
  model.key("existing_tasks", existing_tasks, "Tasks that restore_path must have, and that must not change.");

  const config::Section plain = model.section("prompt_tuning");
  plain.key("new_prompt_init_methods", init_methods,
            "text or random, for each of new_tasks. Default: text where there is some.");
  plain.key("new_prompt_init_text", init_texts, "The text that each of new_tasks starts as, or null.");

  const config::Section p_tuning = model.section("p_tuning");
  p_tuning.key("encoder_hidden", encoder.hidden, "Width inside the encoder. Default: half of hidden_size.")
      .at_least(1)
      .below(kSizeLimit);
  encoder.declare(p_tuning);
}

}  // namespace braid::prompt
