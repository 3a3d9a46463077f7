// Settings::notes: a setting takes effect, is reported here as having none, or is refused.
#include <algorithm>

#include "training/config/run_config.h"

namespace braid {
namespace {

bool trains_embedding(const RunConfig& config) {
  return std::ranges::count(config.trainable_tensors(), kTokenEmbedding, &LogicalTensor::name) > 0;
}

// Those that are not among an own model's ModelSettings.
std::vector<std::string> gpt_only_keys() {
  const std::set<std::string> shared{
      "num_layers",      "hidden_size",         "num_attention_heads",     "num_query_groups", "kv_channels",
      "ffn_hidden_size", "override_vocab_size", "max_position_embeddings", "init_method_std"};
  GptConfig gpt;
  config::Schema schema;
  gpt.declare(config::Section(schema));
  std::vector<std::string> paths;
  for (const config::Key& key : schema.keys()) {
    if (!shared.contains(key.path)) paths.push_back("model." + key.path);
  }
  return paths;
}

}  // namespace

std::vector<std::string> Settings::notes() const {
  std::vector<std::string> notes = foreign_notes_;
  std::set<std::string> listed;  // a key gets the first reason that holds
  const auto unused_if = [&](bool condition, const char* reason, std::initializer_list<const char*> paths) {
    for (const char* path : paths) {
      if (condition && schema.is_changed(path) && listed.insert(path).second)
        notes.push_back(fmt::format("{} has no effect: {}", path, reason));
    }
  };
  if (config.own_model != nullptr) {
    for (const std::string& path : gpt_only_keys())
      unused_if(true, "this program has its own model", {path.c_str()});
  }
  unused_if(config.method != nullptr, "on a frozen base, all that trains is decayed",
            {"model.do_layer_norm_weight_decay"});
  const bool is_sgd = config.optimizer.name.rule == OptimizerConfig::Rule::Sgd;
  unused_if(config.trainer.precision == Precision::Float32 && config.trainer.o2 == true,
            "the precision is 32", {"model.megatron_amp_O2"});
  unused_if(config.trainer.precision == Precision::Float32, "the precision is 32",
            {"model.peft.megatron_amp_O2"});
  unused_if(config.layout.tensor_size == 1, "there is one tensor rank", {"model.sequence_parallel"});
  unused_if(config.trainer.precision != Precision::Float16, "the precision is not 16",
            {"model.native_amp_init_scale", "model.native_amp_growth_interval", "model.hysteresis"});
  unused_if(config.layout.pipeline_size == 1, "there is one stage",
            {"model.virtual_pipeline_model_parallel_size", "model.pipeline_schedule"});
  if (const int64_t count =
          config.trainer.global_batch_size / config.trainer.micro_batch_size / config.layout.data_size();
      config.layout.chunks() > 1 && count % config.layout.pipeline_size != 0) {
    notes.push_back(
        fmt::format("interleaving takes micro-batches in rounds of {}, so with {} a part of each step's last "
                    "round is idle",
                    config.layout.pipeline_size, count));
  }
  unused_if(!config.optimizer.fsdp, "model.fsdp is false", {"model.fsdp_sharding_strategy"});
  unused_if(config.optimizer.fsdp, "FSDP reduces each layer's gradients densely, as they come",
            {"model.sparse_gradients", "model.optim.overlap_grad_sync"});
  unused_if(config.own_model == nullptr && config.model.tied_output,
            "the embedding is tied to the output layer", {"model.sparse_gradients"});
  unused_if(config.method && config.gradients.sparse && !trains_embedding(config), "the embedding is frozen",
            {"model.sparse_gradients"});
  unused_if(!config.optimizer.is_distributed(), "the optimizer is not distributed",
            {"model.optim.overlap_param_sync"});
  unused_if(config.gradients.divides_before_sum, "prescale_gradients divides fully",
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
    unused_if(key.path.starts_with("exp_manager.checkpoint_callback_params.") && !config.checkpoints.enabled,
              "create_checkpoint_callback is false", {key.path.c_str()});
    unused_if(key.path.starts_with("exp_manager.early_stopping_callback_params.") && !config.stopping.early,
              "create_early_stopping_callback is false", {key.path.c_str()});
    const bool for_examples =
        key.path.starts_with("model.data.train_ds.") || key.path.starts_with("model.data.validation_ds.") ||
        key.path == "model.data.chat_template" || key.path == "model.answer_only_loss" ||
        key.path == "model.report_validation_metric";
    unused_if(for_examples && !config.examples.is_used(), "the data is text, not examples",
              {key.path.c_str()});
    unused_if(!for_examples && key.path.starts_with("model.data.") && config.examples.is_used(),
              "the data is examples, not text", {key.path.c_str()});
  }
  if (config.optimizer.is_distributed() && schema.is_set("model.optim.distributed") &&
      !config.optimizer.distributed) {
    notes.push_back(fmt::format("model.optim.distributed=false has no effect: {} implies it",
                                config.optimizer.fsdp ? "model.fsdp" : "model.optim.name"));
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
