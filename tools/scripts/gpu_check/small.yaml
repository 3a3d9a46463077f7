# Small enough for the CPU to repeat, with heads and lengths that fused attention takes.
trainer: {accelerator: gpu, precision: bf16, max_steps: 20, limit_val_batches: 1, timeout_s: 30}
model:
  num_layers: 4
  hidden_size: 256
  num_attention_heads: 4
  encoder_seq_length: 128
  global_batch_size: 8
  micro_batch_size: 2
  data: {data_prefix: text.txt}
