# A small model of gpt-oss's family: sinks, windows, and experts with biases.
trainer: {accelerator: gpu, precision: bf16, max_steps: 20, limit_val_batches: 1, timeout_s: 30}
model:
  architecture_from_path: sinks.json
  encoder_seq_length: 128
  global_batch_size: 8
  micro_batch_size: 2
  data: {data_prefix: text.txt}
