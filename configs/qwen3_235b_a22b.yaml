# Trains a mixture with the shape of Qwen3-235B-A22B from scratch, on 32 nodes of 8 devices with 80 GB each.
# The layout is that of Megatron's MoE model zoo.
# Read docs/status.md before you rely on this config. To see the memory and traffic that it needs:
#   braid plan configs/qwen3_235b_a22b.yaml
# To train, also set model.data.data_prefix. The result is a qwen3_moe folder.
trainer:
  num_nodes: 32
  devices: 8
  precision: bf16
  max_tokens: 1_000_000_000_000
  val_check_interval: 1000
  limit_val_batches: 10
model:
  tensor_model_parallel_size: 2
  sequence_parallel: true
  expert_model_parallel_size: 32
  expert_tensor_parallel_size: 1
  pipeline_model_parallel_size: 8
  virtual_pipeline_model_parallel_size: 4
  global_batch_size: 2048
  micro_batch_size: 1
  num_layers: 94
  hidden_size: 4096
  ffn_hidden_size: 12288
  num_attention_heads: 64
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
  moe_ffn_hidden_size: 1536
  moe_aux_loss_coeff: 0.001
  override_vocab_size: 151936
  tokenizer: {library: huggingface, type: Qwen/Qwen3-235B-A22B}
  data: {splits_string: "9999,1,0"}
  optim:
    distributed: true
    lr: 3e-4
    weight_decay: 0.1
    betas: [0.9, 0.95]
    sched: {name: CosineAnnealing, warmup_steps: 2000, min_lr: 3e-5}
