# Trains a model with the shape of Llama 3.1 8B on sequences of 128k tokens, on 4 nodes of 8 devices with 80 GB each.
# Read docs/status.md before you rely on this config. To see the memory and traffic that it needs:
#   braid plan configs/llama_8b_128k.yaml
# To train, also set model.data.data_prefix, and model.restore_from_path to go on from a trained model.
trainer:
  num_nodes: 4
  devices: 8
  precision: bf16
  max_tokens: 20_000_000_000
  val_check_interval: 100
  limit_val_batches: 1
model:
  tensor_model_parallel_size: 4
  context_parallel_size: 4
  sequence_parallel: true
  global_batch_size: 32
  micro_batch_size: 1
  num_layers: 32
  hidden_size: 4096
  ffn_hidden_size: 14336
  num_attention_heads: 32
  num_query_groups: 8
  encoder_seq_length: 131072
  normalization: rmsnorm
  activation: swiglu
  position_embedding_type: rope
  rotary_base: 500000
  scale_positional_embedding: true
  bias: false
  share_embeddings_and_output_weights: false
  override_vocab_size: 128256
  tokenizer: {library: huggingface, type: meta-llama/Llama-3.1-8B}
  data: {splits_string: "9999,1,0"}
  optim:
    distributed: true
    lr: 3e-5
    weight_decay: 0.1
    betas: [0.9, 0.95]
    sched: {name: CosineAnnealing, warmup_steps: 100, min_lr: 3e-6}
