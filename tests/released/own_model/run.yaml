# The example's model on eight ranks: tensor 2 x pipeline 2 x data 2. Supply text: model.data.data_prefix=corpus.txt
name: parallel_blocks
trainer:
  devices: 8
  max_steps: 200
  log_every_n_steps: 50
  limit_val_batches: 10
model:
  tensor_model_parallel_size: 2
  pipeline_model_parallel_size: 2
  sequence_parallel: true
  num_layers: 4
  hidden_size: 64
  num_attention_heads: 4
  encoder_seq_length: 64
  own: {dropout: 0.1}
  data:
    data_prefix: ???
  optim: {distributed: true, lr: 3e-3}
