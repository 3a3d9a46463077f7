# Tunes a LoRA adapter on a small chat model. Each line of the data is a conversation: {"messages": [...]}.
# Name the data on the command line: model.data.train_ds.file_names=chat.jsonl
trainer:
  max_epochs: 1
model:
  restore_from_path: HuggingFaceTB/SmolLM2-135M-Instruct
  global_batch_size: 8
  peft:
    peft_scheme: lora
    lora_tuning: {adapter_dim: 16, alpha: 32, target_modules: [all]}
  data:
    train_ds:
      file_names: ???
  optim:
    lr: 5e-4
    sched: {name: CosineAnnealing, warmup_ratio: 0.05}
