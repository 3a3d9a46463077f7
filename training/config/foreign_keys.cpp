#include "training/config/foreign_keys.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "megatron_core/config/codec.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

using config::Value;

// In kUnsupported and kIgnored, `paths` holds glob patterns with spaces between them. A pattern may name a
// whole section.
struct Unsupported {
  const char* paths;
  const char* off;  // the one value that is accepted
  const char* feature;
  const char* alternative;
};

constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"trainer.accumulate_grad_batches", "1", "a separate count of accumulation steps",
     "raise model.global_batch_size; micro-batches are accumulated up to it"},
    {"exp_manager.checkpoint_callback_params.dirpath", "null", "checkpoints outside the run folder",
     "move that folder with exp_manager.explicit_log_dir"},
    {"exp_manager.checkpoint_callback_params.save_last", "true",
     "runs that do not keep their latest checkpoint", "save_top_k=0 with keep_last=1 keeps it alone"},
    {"model.restore_from_ckpt", "null", "a reader for Lightning's checkpoints",
     "give a Hugging Face folder as model.restore_from_path"},
    {"model.moe_input_jitter_eps", "null", "noise in a router", "leave it unset"},
    {"model.moe_expert_capacity_factor", "null",
     "dropped tokens, which would make a sample depend on its neighbours", "leave it unset"},
    {"model.moe_token_dropping", "false",
     "dropped tokens, which would make a sample depend on its neighbours", "leave it off"},
    {"model.moe_pad_expert_input_to_capacity", "false", "a capacity of experts", "leave it off"},
    {"exp_manager.ema.enable", "false", "a moving average of the weights", "leave it off"},
    {"exp_manager.create_straggler_detection_callback exp_manager.create_fault_tolerance_callback", "false",
     "NeMo's callbacks for resilience",
     "leave them off; every wait has a deadline, and a run resumes by itself"},
    {"quantization.algorithm", "null", "quantization-aware training",
     "for a 4-bit base, use model.peft.peft_scheme=qlora"},
    {"model.data.add_fim", "false", "fill-in-the-middle", "rearrange the corpus beforehand"},
    {"model.fp8", "false", "fp8", "use trainer.precision=bf16"},
    {"model.fp32_residual_connection", "false", "an fp32 residual stream in 16-bit runs",
     "set it to false; at trainer.precision=32 the stream is fp32 anyway"},
    {"model.cpu_offloading", "false", "offloading",
     "save memory with model.activations_checkpoint_granularity=full or model.fsdp=true"},
    {"model.transformer_block_type", "pre_ln", "norms on the residual stream itself",
     "model.norm_placement puts them at either end of a branch"},
    {"model.headscale", "false", "learned scales of heads", "turn them off, or use a model of your own"},
    {"model.normalize_attention_scores", "true", "this switch", "set model.softmax_scale=1"},
    {"model.attention_type", "multihead", "this switch",
     "for multi-query attention, set model.num_query_groups=1"},
    {"model.reset_lr model.reset_lr_steps", "false", "a restart of the schedule within a run",
     "start a new run with model.restore_from_path"},
    {"model.tokenizer.sentencepiece_legacy", "false", "NeMo's added SentencePiece tokens",
     "use model.tokenizer.library=huggingface"},
    {"model.optim.sched.last_epoch", "-1", "a schedule that starts in its middle",
     "resume from a checkpoint"},
    {"model.mcore_customization_config.new_decoder_architecture "
     "model.mcore_customization_config.parallel_attention",
     "false", "these switches of Falcon's", "model.parallel_residual=true runs attention beside the MLP"},
    {"model.mcore_customization_config.*_logit_softcapping", "0", "soft caps in this section",
     "set model.attn_logit_softcapping and model.final_logit_softcapping"},
    {"model.mcore_customization_config", "null", "this section",
     "name a Hugging Face config.json in model.architecture_from_path, or set keys such as "
     "model.attn_logit_softcapping and model.norm_placement"},
    {"model.optim.sched.reduce_on_plateau", "false", "a rate that follows the loss",
     "use CosineAnnealing, or resume with a lower model.optim.lr"},
    {"model.data.data_impl", "mmap", "other kinds of dataset", "give text, JSONL or a .bin/.idx prefix"},
    {"model.data.no_seqlen_plus_one_input_tokens", "false", "windows that do not overlap by a token",
     "leave it off"},
    {"model.data.data_cache_generation_only", "false", "runs that only prepare data", "use braid preprocess"},
    {"model.data.train_ds.add_sep model.data.validation_ds.add_sep", "false", "a separator token",
     "write it into prompt_template"},
    {"model.validation_metric", "accuracy", "other metrics", "use accuracy, which counts exact matches"},
    {"model.peft.lora_tuning.weight_tying model.peft.adapter_tuning.weight_tying", "false",
     "adapters that layers share", "use fewer layers, with layer_selection"},
    {"model.peft.adapter_tuning.type", "parallel_adapter", "other bottleneck adapters",
     "parallel_adapter computes what linear_adapter does"},
    {"model.peft.adapter_tuning.norm_type", "mixedfusedlayernorm", "other norms in adapters",
     "mixedfusedlayernorm is LayerNorm"},
});

struct Ignored {
  const char* reason;
  const char* paths;
};

constexpr auto kIgnored = std::to_array<Ignored>({
    {"Hydra and Lightning are not used",
     "defaults hydra trainer.logger trainer.enable_checkpointing trainer.use_distributed_sampler "
     "trainer.replace_sampler_ddp trainer.benchmark "
     "trainer.enable_model_summary trainer.num_sanity_val_steps exp_manager.create_tensorboard_logger "
     "exp_manager.log_step_timing "
     "exp_manager.step_timing_kwargs exp_manager.*_logger_kwargs model.optim.sched.monitor "
     "model.gc_interval"},
    {"metrics go to metrics.jsonl and tensorboard/ in the run folder, and to no service",
     "exp_manager.create_wandb_logger exp_manager.create_neptune_logger exp_manager.create_mlflow_logger "
     "exp_manager.create_clearml_logger exp_manager.create_dllogger_logger exp_manager.summary_writer_kwargs "
     "exp_manager.log_*_rank_0_only exp_manager.log_tflops_per_sec_per_gpu trainer.enable_progress_bar"},
    {"NeMo's launcher is not used, and ranks need no pause between them", "run exp_manager.seconds_to_sleep"},
    {"every run is deterministic", "model.deterministic_mode model.deteministic_mode trainer.deterministic"},
    {"braid has its own tokenizers, and runs no code from a model's folder",
     "model.tokenizer.use_fast model.tokenizer.trust_remote_code"},
    {"a batch is never padded, and each record's form is recognized",
     "model.data.*_ds.pad_to_max_length model.data.ceil_to_power_2 model.data.chat"},
    {"braid chooses its own kernels",
     "model.mcore_gpt model.transformer_engine model.use_flash_attention model.use_emha model.*_fusion "
     "model.persist_layer_norm model.use_te_rng_tracker model.enable_cuda_graph enable_vboost "
     "model.enable_vboost "
     "model.apply_query_key_layer_scaling model.onnx_safe model.use_cpu_initialization "
     "model.apex_transformer_log_level model.moe_grouped_gemm model.moe_token_dispatcher_type "
     "model.moe_router_dtype"},
    {"braid arranges its own stages, buffers and messages",
     "model.pre_process model.post_process model.overlap_p2p_comm model.batch_p2p_comm model.sync_batch_comm "
     "model.gradient_as_bucket_view model.defer_embedding_wgrad_compute model.wgrad_deferral_limit "
     "model.grad_allreduce_chunk_size_mb model.validation_param_sync_overlap model.ub_tp_comm_overlap "
     "model.ub_tp_comm_overlap_cfg model.tp_comm_* "
     "model.nccl_communicator_config_path model.sharp model.fsdp_use_orig_params "
     "model.optim.contiguous_*_buffer"},
    {"context ranks always trade heads by all-to-all", "model.cp_comm_type"},
    {"the loss and gradient sums are always in fp32",
     "model.fp16_lm_cross_entropy model.fsdp_grad_reduce_dtype model.optim.grad_sync_dtype"},
    {"validation takes its examples in the order of their files", "model.data.validation_ds.shuffle"},
    {"the vocabulary is never padded", "model.make_vocab_size_divisible_by"},
    {"recompute is the same on every stage, and for every micro-batch",
     "model.activations_checkpoint_layers_per_pipeline "
     "model.num_micro_batches_with_partial_activation_checkpoints"},
    {"the feature is off",
     "model.fp8_* model.reduce_amax model.cpu_offloading_* model.tokenizer.delimiter "
     "model.peft.*.position_embedding_strategy model.moe_token_drop_policy exp_manager.ema "
     "exp_manager.straggler_detection_params exp_manager.fault_tolerance quantization model.data.fim "
     "model.data.validation_ds.metric.average "
     "model.data.validation_ds.metric.num_classes"},
    {"braid's own timers are trainer.profile and trainer.trace_steps",
     "model.nsys_profile model.memory_profile trainer.profiler model.enable_megatron_timers "
     "model.megatron_timer_kwargs"},
    {"checkpoints have one format for all layouts, and the result is final/",
     "s3_checkpointing exp_manager.checkpoint_callback_params.filename "
     "exp_manager.checkpoint_callback_params.model_parallel_size "
     "exp_manager.checkpoint_callback_params.*save_nemo* model.nemo_path model.save_nemo_* model.dist_ckpt_* "
     "model.fsdp_sharded_checkpoint"},
    {"data needs no loader processes and no cached order",
     "model.data.*num_workers model.data.*memmap_workers model.data.*pin_memory model.data.mmap_bin_files "
     "model.data.skip_warmup "
     "model.data.num_dataset_builder_threads model.data.dataloader_type "
     "model.data.exchange_indices_distributed model.data.*_ds.index_mapping_dir "
     "model.data.*_ds.global_sample_mapping model.data.*_cache_data_path model.data.load_cache"},
    {"validation gives one exact mean over its tokens, in the training's micro-batches",
     "model.validation_micro_batch_size model.data.validation_ds.micro_batch_size "
     "model.data.validation_ds.names "
     "model.data.pad_samples_to_global_batch_size"},
    {"a run samples no text; braid generate does", "model.inference inference"},
    {"only braid eval tests, and only if test_ds names files",
     "trainer.limit_test_batches model.data.test_ds"},
});

struct Entry {
  std::string path;
  Value value;
};

// Removes the entries below `section` that the patterns match, and adds those that are not null to `taken`.
void take(Value& section, const std::string& path, const std::vector<std::string>& patterns,
          std::vector<Entry>& taken) {
  if (section.kind != Value::Kind::Map || path == "model.own") return;
  std::vector<Value> kept;
  for (Value& item : section.items) {
    const std::string item_path = config::join_path(path, item.key);
    const auto matches = [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), item_path.c_str(), 0) == 0;
    };
    if (std::ranges::none_of(patterns, matches)) {
      take(item, item_path, patterns, taken);
      kept.push_back(std::move(item));
    } else if (item.kind != Value::Kind::Null) {
      taken.push_back({item_path, std::move(item)});
    }
  }
  section.items = std::move(kept);
}

std::vector<Entry> take(Value& root, const char* patterns) {
  std::vector<Entry> taken;
  take(root, "", split(patterns, ' '), taken);
  return taken;
}

bool is_written_as(const Value& value, std::string_view off) {
  if (bool flag = false; config::Codec<bool>::read(value, flag)) return off == (flag ? "true" : "false");
  if (value.kind != Value::Kind::Scalar)
    return off == "null" &&
           std::ranges::all_of(value.items, [](const Value& item) { return item.kind == Value::Kind::Null; });
  const auto number = parse_number(off);
  return number ? parse_number(value.text) == number : lowercase(trim(value.text)) == off;
}

// Reports an entry of Hydra's `defaults` list that would bring in the settings of another file.
void check_defaults(const Value& defaults, std::vector<std::string>& errors) {
  for (const Value& entry : defaults.kind == Value::Kind::List ? defaults.items : std::vector{defaults}) {
    const Value& named = entry.items.empty() ? entry : entry.items.front();
    const bool names_nothing = named.kind == Value::Kind::Null || named.text == "_self_";
    if (names_nothing || named.key.starts_with("optional ") || named.key.starts_with("override hydra/"))
      continue;
    errors.push_back(fmt::format(
        "{}: defaults has '{}', and braid does not compose configs; copy that file's keys into this one",
        entry.origin, entry.describe()));
  }
}

}  // namespace

std::vector<std::string> remove_foreign_keys(Value& root, std::vector<std::string>& errors) {
  if (const Value* defaults = root.child("defaults")) check_defaults(*defaults, errors);
  for (const Unsupported& unsupported : kUnsupported) {
    for (const auto& [path, value] : take(root, unsupported.paths)) {
      if (is_written_as(value, unsupported.off)) continue;
      errors.push_back(fmt::format("{}: {} is {}, and braid lacks {}; {}. Only {} is accepted here",
                                   value.origin, path, value.describe(), unsupported.feature,
                                   unsupported.alternative, unsupported.off));
    }
  }
  std::vector<std::string> notes;
  for (const Ignored& ignored : kIgnored) {
    std::vector<std::string> paths;
    for (const Entry& entry : take(root, ignored.paths)) paths.push_back(entry.path);
    if (!paths.empty())
      notes.push_back(fmt::format("{} {} no effect: {}", join(paths, ", "),
                                  paths.size() == 1 ? "has" : "have", ignored.reason));
  }
  return notes;
}

std::vector<ForeignKeys> describe_foreign_keys() {
  std::vector<ForeignKeys> all;
  all.reserve(kUnsupported.size() + kIgnored.size());
  for (const Unsupported& unsupported : kUnsupported)
    all.push_back({split(unsupported.paths, ' '),
                   fmt::format("Only {} is accepted: braid lacks {}; {}.", unsupported.off,
                               unsupported.feature, unsupported.alternative)});
  for (const Ignored& ignored : kIgnored)
    all.push_back({split(ignored.paths, ' '), fmt::format("No effect: {}.", ignored.reason)});
  return all;
}

}  // namespace braid
