# The small recipe with 8 experts in each layer. A token takes 2 of them, which is the work of the dense MLP.
# Name the text on the command line: model.data.data_prefix=tinyshakespeare.txt
trainer:
  precision: 32
  max_steps: 2000
  log_every_n_steps: 100
  val_check_interval: 500
model:
  global_batch_size: 12
  num_layers: 4
  hidden_size: 128
  num_attention_heads: 4
  encoder_seq_length: 64
  bias: false
  num_moe_experts: 8
  moe_router_topk: 2
  moe_ffn_hidden_size: 256
  moe_aux_loss_coeff: 0.01
  data:
    data_prefix: ???
    splits_string: 90,10,0
  optim:
    lr: 1e-3
    weight_decay: 0.1
    betas: [0.9, 0.99]
    sched: {name: CosineAnnealing, warmup_steps: 100, min_lr: 1e-4}
