# Tunes one prompt on a frozen GPT-2, to classify the sentiment of a film review.
# Each line of the data is an example: {"text": ..., "label": ...}.
# Name the data on the command line: model.data.train_ds.file_names=[sst2-train.jsonl]
trainer:
  max_steps: 250
model:
  restore_from_path: openai-community/gpt2
  global_batch_size: 8
  peft:
    peft_scheme: prompt
    prompt_tuning:
      init_text: Is the sentiment of this film review positive or negative?
  data:
    train_ds:
      file_names: ???
      prompt_template: "{text} Sentiment: {label}"
    validation_ds:
      metric: {name: exact_string_match}
  optim:
    lr: 1e-2
    weight_decay: 0.01
    sched: {name: CosineAnnealing}
