# Trains a model with the shape of Llama 3.1 405B from scratch, on 2,048 nodes of 8 devices with 80 GB each.
# The layout is that of the Llama 3 report. Of its 16 x 8 chunks, the first has only the embeddings, the last
# only the output layer, and each of the others one layer.
# Read docs/status.md before you rely on this config. To see the memory and traffic that it needs:
#   braid plan configs/llama_405b.yaml
# To train, also set model.data.data_prefix. Training needs access to the tokenizer's repository on the hub.
trainer:
  num_nodes: 2048
  devices: 8
  precision: bf16
  max_tokens: 15_000_000_000_000
  val_check_interval: 1000
  limit_val_batches: 10
model:
  tensor_model_parallel_size: 8
  sequence_parallel: true
  pipeline_model_parallel_size: 16
  virtual_pipeline_model_parallel_size: 8
  global_batch_size: 2048
  micro_batch_size: 1
  num_layers: 126
  hidden_size: 16384
  ffn_hidden_size: 53248
  num_attention_heads: 128
  num_query_groups: 8
  encoder_seq_length: 8192
  normalization: rmsnorm
  activation: swiglu
  position_embedding_type: rope
  rotary_base: 500000
  bias: false
  share_embeddings_and_output_weights: false
  override_vocab_size: 128256
  tokenizer: {library: huggingface, type: meta-llama/Llama-3.1-405B}
  data: {splits_string: "9999,1,0"}
  optim:
    distributed: true
    lr: 8e-5
    weight_decay: 0.1
    betas: [0.9, 0.95]
    sched: {name: CosineAnnealing, warmup_steps: 8000, min_lr: 8e-7}
