# A small mixture of experts over tensor, context, expert, data and pipeline ranks at once, in exact mode. It trains
# on this checkout's sources and docs, so run it from the repository root. One rank ends with the same bits.
trainer:
  devices: 16
  exact: true
  max_steps: 300
  log_every_n_steps: 25
  val_check_interval: 100
  limit_val_batches: 10
model:
  tensor_model_parallel_size: 2
  context_parallel_size: 2
  expert_model_parallel_size: 2
  pipeline_model_parallel_size: 2
  sequence_parallel: true
  global_batch_size: 4
  micro_batch_size: 1
  num_layers: 2
  hidden_size: 96
  num_attention_heads: 4
  num_query_groups: 2
  encoder_seq_length: 512
  position_embedding_type: rope
  normalization: rmsnorm
  activation: swiglu
  bias: false
  num_moe_experts: 8
  moe_router_topk: 2
  moe_ffn_hidden_size: 64
  moe_shared_expert_intermediate_size: 64
  moe_router_score_function: sigmoid
  moe_router_enable_expert_bias: true
  moe_aux_loss_coeff: 0.001
  data:
    data_prefix: "{README.md,docs,megatron_core,parallel,models,distopt,training}"
  optim:
    distributed: true
    lr: 5e-3
    weight_decay: 0.1
    betas: [0.9, 0.99]
    sched: {name: CosineAnnealing, warmup_steps: 20, min_lr: 5e-4}
