# Tunes a LoRA adapter on preferences. Each line of the data is a pair:
# {"prompt": ..., "chosen": ..., "rejected": ...}, as three texts or as three lists of messages.
# Name the data on the command line: model.data.train_ds.file_names=pairs.jsonl
trainer:
  max_epochs: 1
model:
  restore_from_path: HuggingFaceTB/SmolLM2-135M-Instruct
  objective: dpo
  dpo: {beta: 0.1}
  global_batch_size: 8
  peft:
    peft_scheme: lora
    lora_tuning: {adapter_dim: 16, alpha: 32, target_modules: [all]}
  data:
    apply_chat_template: true
    validation_fraction: 0.1
    train_ds:
      file_names: ???
  optim:
    lr: 5e-5
    sched: {name: CosineAnnealing, warmup_ratio: 0.05}
