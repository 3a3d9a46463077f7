name: "old"
exp_manager:
  name: null
  exp_dir: null
  explicit_log_dir: "stopped"
  create_checkpoint_callback: true
  resume_if_exists: true
  resume_ignore_no_checkpoint: true
  checkpoint_callback_params:
    every_n_train_steps: 0
    save_top_k: 0
    save_best_model: false
    async_save: false
    monitor: val_loss
    mode: min
    save_last: null
    filename: null
    model_parallel_size: null
    always_save_nemo: null
    save_nemo_on_train_end: null
  create_early_stopping_callback: false
  early_stopping_callback_params:
    min_delta: 0.001
    patience: 10
    verbose: false
    strict: false
    monitor: val_loss
    mode: min
trainer:
  devices: 4
  accelerator: auto
  threads: null
  precision: 32
  max_steps: 5
  max_epochs: -1
  max_tokens: -1
  log_every_n_steps: 10
  trace_steps: []
  val_check_interval: 1.0
  limit_val_batches: 1.0
  timeout_s: 600
  max_time: "0"
  gradient_clip_val: 1
  num_nodes: null
model:
  tensor_model_parallel_size: 2
  pipeline_model_parallel_size: 1
  sequence_parallel: false
  seed: 1234
  encoder_seq_length: 8
  global_batch_size: 4
  micro_batch_size: 2
  megatron_amp_O2: null
  activations_checkpoint_granularity: none
  gradient_predivide_factor: 1
  prescale_gradients: false
  restore_from_path: null
  peft:
    peft_scheme: none
    restore_from_path: null
    megatron_amp_O2: false
    lora_tuning:
      target_modules: ["attention_qkv"]
      layer_selection: []
      variant: null
      adapter_dim: 32
      alpha: null
      adapter_dropout: null
      use_rslora: false
      use_dora: false
      column_init_method: xavier
      row_init_method: zero
      weight_tying: null
      position_embedding_strategy: null
    adapter_tuning:
      adapter_dim: 32
      adapter_dropout: null
      norm_position: pre
      layer_selection: []
      column_init_method: xavier
      row_init_method: zero
      weight_tying: null
      position_embedding_strategy: null
      type: null
      norm_type: null
    ia3_tuning:
      layer_selection: []
    selective_tuning:
      tunable_base_param_names: []
    prompt_tuning:
      virtual_tokens: null
      init_text: null
    p_tuning:
      virtual_tokens: 10
      embedding_dim: 1024
      bottleneck_dim: 1024
      encoder_type: tpmlp
      num_layers: 2
      dropout: 0
      init_std: 0.023
  virtual_prompt_style: null
  task_templates: []
  new_tasks: []
  restore_path: null
  existing_tasks: []
  prompt_tuning:
    new_prompt_init_methods: []
    new_prompt_init_text: []
  p_tuning:
    encoder_hidden: null
    encoder_type: tpmlp
    num_layers: 2
    dropout: 0
    init_std: 0.023
  num_layers: 1
  hidden_size: 4
  num_attention_heads: 2
  num_query_groups: 2
  kv_channels: 2
  ffn_hidden_size: 16
  override_vocab_size: 257
  max_position_embeddings: 8
  normalization: layernorm
  layernorm_epsilon: 1e-05
  qk_layernorm: false
  activation: swiglu
  openai_gelu: false
  position_embedding_type: learned_absolute
  rotary_base: 10000
  rotary_percentage: 1
  seq_len_interpolation_factor: 1
  scale_positional_embedding: false
  scale_factor: 8
  low_freq_factor: 1
  high_freq_factor: 4
  old_context_len: 8192
  share_embeddings_and_output_weights: true
  bias: true
  qkv_bias: null
  mlp_bias: null
  hidden_dropout: 0.1
  attention_dropout: 0
  ffn_dropout: 0
  init_method_std: 0.02
  use_scaled_init_method: true
  tokenizer:
    library: null
    type: null
    model: null
    vocab_file: null
    merge_file: null
  data:
    data_prefix: ["text.txt"]
    json_key: "text"
    append_eod: true
    index_mapping_dir: null
    splits_string: ["3,1"]
    reset_attention_mask: false
    reset_position_ids: false
    eod_mask_loss: false
    train_ds:
      file_names: []
      prompt_template: null
      label_key: null
      max_seq_length: null
      min_seq_length: null
      truncation_field: null
      truncation_method: null
      add_bos: null
      add_eos: null
      concat_sampling_probabilities: []
      shuffle: true
      packed_sequence: false
    validation_ds:
      file_names: []
      prompt_template: null
      label_key: null
      max_seq_length: null
      min_seq_length: null
      truncation_field: null
      truncation_method: null
      add_bos: null
      add_eos: null
      metric:
        name: loss
      tokens_to_generate: null
    chat_template: null
  report_validation_metric: false
  answer_only_loss: true
  do_layer_norm_weight_decay: false
  optim:
    name: adamw
    distributed: true
    weight_decay: 0.01
    betas: [0.9, 0.999]
    eps: 1e-08
    momentum: 0
    lr: 0.1
    sched:
      name: constant
      warmup_steps: 0
      warmup_ratio: 0
      constant_steps: 0
      min_lr: 0
  virtual_pipeline_model_parallel_size: null
  pipeline_schedule: null
  fsdp: null
  fsdp_sharding_strategy: null
  sparse_gradients: null
  validation_metric: null
