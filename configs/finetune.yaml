# Fine-tunes all of a small chat model. Supply examples: model.data.train_ds.file_names=[train.jsonl]
# A line is {"input": ..., "output": ...}, or {"messages": [...]}, or {"input_ids": [...], "labels": [...]}.
trainer:
  max_epochs: 1
model:
  restore_from_path: HuggingFaceTB/SmolLM2-135M-Instruct
  global_batch_size: 16
  data:
    train_ds:
      file_names: ???
      prompt_template: "{input} {output}"
      max_seq_length: 512
  optim:
    lr: 1e-4
    sched: {name: CosineAnnealing, warmup_ratio: 0.05}
