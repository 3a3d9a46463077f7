# Trains a small GPT on 8 ranks, with this checkout's own sources and docs as the corpus. Run from the repository root.
# To train on your own text, add to the command line: model.data.data_prefix=PATH name=mine
trainer:
  devices: 8
  max_steps: 600
  log_every_n_steps: 50
  val_check_interval: 200
  limit_val_batches: 20
model:
  tensor_model_parallel_size: 2
  pipeline_model_parallel_size: 2
  sequence_parallel: true
  global_batch_size: 16
  micro_batch_size: 4
  num_layers: 4
  hidden_size: 96
  num_attention_heads: 4
  encoder_seq_length: 64
  position_embedding_type: rope
  normalization: rmsnorm
  activation: swiglu
  ffn_hidden_size: 256
  bias: false
  data:
    data_prefix: "{README.md,docs,megatron_core,parallel,models,distopt,training}"
  optim:
    distributed: true
    lr: 3e-3
    weight_decay: 0.1
    betas: [0.9, 0.99]
    sched: {name: CosineAnnealing, warmup_steps: 30, min_lr: 3e-4}
