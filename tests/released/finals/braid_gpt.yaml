trainer: {precision: 32, max_steps: 10}
exp_manager: {create_checkpoint_callback: false}
model:
  encoder_seq_length: 16
  global_batch_size: 4
  data: {train_ds: examples.jsonl, validation_ds: examples.jsonl}
  optim: {lr: 0.03}
  num_layers: 1
  hidden_size: 8
  num_attention_heads: 2
  ffn_hidden_size: 12
  activation: swiglu
