# Trains a model with the shape of Llama 3 70B from scratch, on 128 nodes of 8 devices with 80 GB each.
# Read docs/status.md before you rely on this config. To see the memory and traffic that it needs:
#   braid plan configs/llama_70b.yaml
# To train, also set model.data.data_prefix. Training needs access to the tokenizer's repository on the hub.
trainer:
  num_nodes: 128
  devices: 8
  precision: bf16
  max_tokens: 1_000_000_000_000
  val_check_interval: 1000
  limit_val_batches: 10
model:
  tensor_model_parallel_size: 8
  sequence_parallel: true
  pipeline_model_parallel_size: 4
  virtual_pipeline_model_parallel_size: 2
  activations_checkpoint_granularity: selective
  global_batch_size: 1024
  micro_batch_size: 1
  num_layers: 80
  hidden_size: 8192
  ffn_hidden_size: 28672
  num_attention_heads: 64
  num_query_groups: 8
  encoder_seq_length: 8192
  normalization: rmsnorm
  activation: swiglu
  position_embedding_type: rope
  rotary_base: 500000
  bias: false
  share_embeddings_and_output_weights: false
  override_vocab_size: 128256
  tokenizer: {library: huggingface, type: meta-llama/Meta-Llama-3-70B}
  data: {splits_string: "9999,1,0"}
  optim:
    distributed: true
    lr: 1.5e-4
    weight_decay: 0.1
    betas: [0.9, 0.95]
    sched: {name: CosineAnnealing, warmup_steps: 2000, min_lr: 1.5e-5}
