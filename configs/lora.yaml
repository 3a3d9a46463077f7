# Tunes a LoRA adapter on GPT-2, over 8 ranks: tensor 2 x pipeline 2 x data 2. With few cores, one rank is faster.
# Each line of the data is an example: {"input": ..., "output": ...}.
# Name the data on the command line: model.data.train_ds.file_names=[train.jsonl]
trainer:
  devices: 8
  max_epochs: 1
model:
  restore_from_path: openai-community/gpt2
  tensor_model_parallel_size: 2
  pipeline_model_parallel_size: 2
  sequence_parallel: true
  global_batch_size: 8
  micro_batch_size: 2
  peft:
    peft_scheme: lora
    lora_tuning: {adapter_dim: 8, alpha: 16, target_modules: [all]}
  data:
    train_ds:
      file_names: ???
      prompt_template: "{input} {output}"
  optim:
    distributed: true
    lr: 1e-3
    weight_decay: 0.01
    sched: {name: CosineAnnealing, warmup_ratio: 0.05}
