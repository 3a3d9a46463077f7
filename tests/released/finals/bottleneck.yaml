trainer: {precision: 32, max_steps: 10}
exp_manager: {create_checkpoint_callback: false}
model:
  encoder_seq_length: 16
  global_batch_size: 4
  data: {train_ds: examples.jsonl, validation_ds: examples.jsonl}
  optim: {lr: 0.03}
  restore_from_path: base
  peft: {peft_scheme: adapter, adapter_tuning: {adapter_dim: 2}}
