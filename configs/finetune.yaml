# Fine-tunes every weight of a small chat model. Each line of the data is an example in one of three forms:
# {"input": ..., "output": ...}, or {"messages": [...]}, or {"input_ids": [...], "labels": [...]}.
# Name the data on the command line: model.data.train_ds.file_names=[train.jsonl]
trainer:
  max_epochs: 1
model:
  restore_from_path: HuggingFaceTB/SmolLM2-135M-Instruct
  global_batch_size: 16
  data:
    train_ds:
      file_names: ???
      prompt_template: "{input} {output}"
  optim:
    lr: 1e-4
    sched: {name: CosineAnnealing, warmup_ratio: 0.05}
