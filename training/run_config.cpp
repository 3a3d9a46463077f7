#include "training/run_config.h"

#include <algorithm>
#include <filesystem>

#include "megatron_core/config/interpolation.h"
#include "megatron_core/config/overrides.h"
#include "megatron_core/config/yaml.h"

namespace braid {

void RunConfig::declare(config::Schema& schema) {
  const config::Section root(schema);
  const config::Section model_section = root.section("model");
  output.declare(root);
  layout.declare(root);
  trainer.declare(root);
  gradients.declare(model_section);
  model_section.key(
      "restore_from_path", restore_from_path,
      "A Hugging Face folder or hub name to start from. The architecture and the tokenizer come from it.");
  model_section.alias("language_model_path", "restore_from_path");
  tuning.declare(model_section);
  model.declare(model_section);
  tokenizer.declare(model_section.section("tokenizer"));
  data.declare(model_section.section("data"));
  examples.declare(model_section);
  optimizer.declare(root);
  absent.declare(root);
}

void RunConfig::resolve(int64_t tokenizer_size) {
  constexpr int64_t kUsualLength = 1024;
  layout.check();
  if (trainer.sequence_length == 0) {
    trainer.sequence_length = examples.training.max_length.value_or(
        model.max_positions > 0 ? std::min(kUsualLength, model.max_positions) : kUsualLength);
  }
  if (examples.is_used()) examples.resolve(trainer.sequence_length);
  trainer.resolve(layout.data_size(), layout.pipeline_size);
  // A restored model's tokenizer may have a few tokens that the model lacks. The data is checked for them.
  model.resolve(longest_sequence(), restore_from_path ? 0 : tokenizer_size);
  if (longest_sequence() > model.longest_sequence()) {
    config::conflict({examples.is_used() ? "model.data.train_ds.max_seq_length" : "model.encoder_seq_length",
                      "model.max_position_embeddings"},
                     "sequences of {} tokens are longer than the model's {} positions", longest_sequence(),
                     model.longest_sequence());
  }
  model.check_layout(layout.tensor_size, layout.pipeline_size);
  optimizer.check();
}

void RunConfig::check_data() const {
  const VirtualPrompts prompts = method ? method->prompts() : VirtualPrompts();
  if (!examples.is_used() && (prompts.leading > 0 || !prompts.tasks.empty())) {
    config::conflict({"model.data.data_prefix", "model.data.train_ds.file_names"},
                     "a prompt is tuned on examples, not on running text; give train_ds");
  }
  if (prompts.leading >= longest_sequence()) {
    config::conflict({"model.data.train_ds.max_seq_length"},
                     "{} virtual tokens leave no room for text in an example of {}", prompts.leading,
                     longest_sequence());
  }
  if (!examples.is_used()) return data.check();
  if (data.data_prefix.empty()) return;
  config::conflict(
      {"model.data.data_prefix", "model.data.train_ds.file_names", "model.data.validation_ds.file_names"},
      "a run takes either text or examples; remove one, as with '~model.data.data_prefix'");
}

int64_t RunConfig::longest_sequence() const {
  if (!examples.is_used()) return trainer.sequence_length;
  return std::max(examples.training.max_length.value_or(0), examples.validation.max_length.value_or(0));
}

Settings::Settings(const std::string& path, const std::vector<std::string>& overrides) : Settings() {
  config.output.name = std::filesystem::path(path).stem();
  config::Value root = config::load_yaml(path);
  for (const std::string& override_text : overrides) config::apply_override(root, override_text);
  config::Value defaults = schema.write();
  for (const config::Key& key : schema.keys()) {  // a key that is still to be derived has no value yet
    if (key.default_value.kind == config::Value::Kind::Null)
      config::apply_override(defaults, key.path + "=null");
  }
  schema.read(config::interpolate(root, defaults));
}

std::vector<std::string> Settings::notes() const {
  std::vector<std::string> notes = config.absent.ignored();
  const auto unused_if = [&](bool condition, const char* reason, std::initializer_list<const char*> paths) {
    for (const char* path : paths) {
      if (condition && schema.is_changed(path))
        notes.push_back(fmt::format("{} has no effect: {}", path, reason));
    }
  };
  const bool is_sgd = config.optimizer.name.rule == OptimizerConfig::Rule::Sgd;
  unused_if(config.trainer.precision == Precision::Float32 && config.trainer.o2 == true,
            "the precision is 32", {"model.megatron_amp_O2"});
  unused_if(config.trainer.precision == Precision::Float32, "the precision is 32",
            {"model.peft.megatron_amp_O2"});
  unused_if(config.layout.tensor_size == 1, "there is one tensor rank", {"model.sequence_parallel"});
  unused_if(config.gradients.prescale, "prescale_gradients divides fully",
            {"model.gradient_predivide_factor"});
  unused_if(config.model.positions != PositionKind::Rotary, "positions are learned",
            {"model.rotary_base", "model.rotary_percentage", "model.seq_len_interpolation_factor",
             "model.scale_positional_embedding"});
  unused_if(
      !config.model.rotary.llama3.on, "scale_positional_embedding is off",
      {"model.scale_factor", "model.low_freq_factor", "model.high_freq_factor", "model.old_context_len"});
  unused_if(config.restore_from_path.has_value(), "the weights are restored",
            {"model.init_method_std", "model.use_scaled_init_method"});
  const TokenizerConfig::Library library = config.tokenizer.library;
  if (library == TokenizerConfig::Library::SentencePiece) {
    notes.emplace_back(
        "transformers reads a SentencePiece model as Llama's kind, an unnormalized BPE; for another kind, "
        "use final/tokenizer.model with SentencePiece itself");
  }
  unused_if(library != TokenizerConfig::Library::SentencePiece, "it is for sentencepiece",
            {"model.tokenizer.model"});
  unused_if(library != TokenizerConfig::Library::Megatron, "it is for megatron",
            {"model.tokenizer.vocab_file", "model.tokenizer.merge_file"});
  unused_if(library != TokenizerConfig::Library::Megatron && library != TokenizerConfig::Library::HuggingFace,
            "it is for huggingface", {"model.tokenizer.type"});
  for (const config::Key& key : schema.keys()) {
    const char* reason =
        config.tuning.why_unused(key.path, config.method ? config.method->scheme() : peft::Scheme::None);
    unused_if(reason != nullptr, reason, {key.path.c_str()});
    const bool for_examples =
        key.path.starts_with("model.data.train_ds.") || key.path.starts_with("model.data.validation_ds.") ||
        key.path == "model.data.chat_template" || key.path == "model.answer_only_loss" ||
        key.path == "model.report_validation_metric";
    unused_if(for_examples && !config.examples.is_used(), "the data is text, not examples",
              {key.path.c_str()});
    unused_if(!for_examples && key.path.starts_with("model.data.") && config.examples.is_used(),
              "the data is examples, not text", {key.path.c_str()});
  }
  if (config.optimizer.name.implies_distributed && schema.is_set("model.optim.distributed") &&
      !config.optimizer.distributed) {
    notes.emplace_back("model.optim.distributed=false has no effect: model.optim.name implies it");
  }
  unused_if(config.model.activation != ActivationChoice{ActivationKind::GeluTanh},
            "the activation is not gelu", {"model.openai_gelu"});
  unused_if(config.examples.is_used() && !config.examples.wants_exact_match(),
            "no metric needs generated answers", {"model.data.validation_ds.tokens_to_generate"});
  unused_if(is_sgd, "the optimizer is SGD", {"model.optim.betas", "model.optim.eps"});
  unused_if(!is_sgd, "the optimizer is AdamW", {"model.optim.momentum"});
  unused_if(config.optimizer.learning_rate.shape == LearningRateConfig::Shape::Constant,
            "the rate is constant; set model.optim.sched.name=CosineAnnealing",
            {"model.optim.sched.min_lr", "model.optim.sched.constant_steps"});
  unused_if(config.output.explicit_folder.has_value(), "explicit_log_dir names the folder",
            {"exp_manager.exp_dir"});
  return notes;
}

}  // namespace braid
