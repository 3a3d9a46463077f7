# Trains a mixture with the shape of DeepSeek-V3 from scratch, on 256 nodes of 8 devices with 80 GB each.
# The stages, the expert ranks and the moments in bf16 are those of DeepSeek's report. The module that
# predicts a second token is left out.
# Read docs/status.md before you rely on this config. To see the memory and traffic that it needs:
#   braid plan configs/deepseek_v3.yaml
# To train, also set model.data.data_prefix. The result is a deepseek_v3 folder.
trainer:
  num_nodes: 256
  devices: 8
  precision: bf16
  max_tokens: 14_800_000_000_000
  val_check_interval: 1000
  limit_val_batches: 10
model:
  architecture_from_path: ${beside:deepseek_v3.json}
  pipeline_model_parallel_size: 16
  expert_model_parallel_size: 64
  global_batch_size: 15360
  micro_batch_size: 1
  encoder_seq_length: 4096
  moe_aux_loss_coeff: 0.0001
  moe_router_bias_update_rate: 0.001
  tokenizer: {library: huggingface, type: deepseek-ai/DeepSeek-V3}
  data: {splits_string: "9999,1,0"}
  optim:
    distributed: true
    dtype: bf16
    lr: 2.2e-4
    weight_decay: 0.1
    betas: [0.9, 0.95]
    sched: {name: CosineAnnealing, warmup_steps: 2000, min_lr: 2.2e-5}
