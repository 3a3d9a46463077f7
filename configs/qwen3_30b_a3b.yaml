# Trains a mixture with the shape of Qwen3-30B-A3B from scratch, on 4 nodes of 8 devices with 80 GB each.
# Read docs/status.md before you rely on this config. To see the memory and traffic that it needs:
#   braid plan configs/qwen3_30b_a3b.yaml
# To train, also set model.data.data_prefix. The result is a qwen3_moe folder.
trainer:
  num_nodes: 4
  devices: 8
  precision: bf16
  max_tokens: 1_000_000_000_000
  val_check_interval: 1000
  limit_val_batches: 10
model:
  expert_model_parallel_size: 8
  pipeline_model_parallel_size: 2
  activations_checkpoint_granularity: selective
  global_batch_size: 512
  micro_batch_size: 1
  num_layers: 48
  hidden_size: 2048
  ffn_hidden_size: 6144
  num_attention_heads: 32
  num_query_groups: 4
  kv_channels: 128
  qk_layernorm: true
  encoder_seq_length: 4096
  normalization: rmsnorm
  layernorm_epsilon: 1e-6
  activation: swiglu
  position_embedding_type: rope
  rotary_base: 1000000
  bias: false
  share_embeddings_and_output_weights: false
  num_moe_experts: 128
  moe_router_topk: 8
  moe_ffn_hidden_size: 768
  moe_aux_loss_coeff: 0.001
  override_vocab_size: 151936
  tokenizer: {library: huggingface, type: Qwen/Qwen3-30B-A3B}
  data: {splits_string: "9999,1,0"}
  optim:
    distributed: true
    lr: 3e-4
    weight_decay: 0.1
    betas: [0.9, 0.95]
    sched: {name: CosineAnnealing, warmup_steps: 2000, min_lr: 3e-5}
