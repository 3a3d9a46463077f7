# Never change this folder: it stands for runs that users have on their disks.
# Step 1 was made in data stage 1, on text.txt alone.
trainer: {devices: 4, precision: 32, max_steps: 5, data_stage: 2}
exp_manager: {explicit_log_dir: stopped, checkpoint_callback_params: {save_top_k: 0}}
model:
  tensor_model_parallel_size: 2
  num_layers: 1
  hidden_size: 4
  num_attention_heads: 2
  activation: swiglu
  encoder_seq_length: 8
  global_batch_size: 4
  hidden_dropout: 0.1
  data: {data_prefix: [1, more.txt, 2, text.txt], splits_string: "3,1"}
  optim: {name: muon, lr: 0.1, distributed: true}
