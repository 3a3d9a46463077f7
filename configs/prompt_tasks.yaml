# Tunes a prompt for each of two tasks on one frozen GPT-2, over 8 ranks: tensor 2 x pipeline 2 x data 2.
# Each line of the data is an example: {"taskname": "sst2", "text": ..., "label": ...}.
# Name the data on the command line:
#   model.data.train_ds=[sst2-train.jsonl,trec-train.jsonl] model.data.validation_ds=[sst2-dev.jsonl,trec-test.jsonl]
trainer:
  devices: 8
  max_steps: 400
model:
  language_model_path: openai-community/gpt2
  tensor_model_parallel_size: 2
  pipeline_model_parallel_size: 2
  sequence_parallel: true
  global_batch_size: 8
  micro_batch_size: 2
  report_validation_metric: true
  virtual_prompt_style: prompt-tuning
  new_tasks: [sst2, trec]
  task_templates:
    - taskname: sst2  # is a film review positive or negative?
      prompt_template: "<|VIRTUAL_PROMPT_0|>{text} Sentiment: {label}"
      total_virtual_tokens: 10
      truncate_field: text
      answer_only_loss: true
    - taskname: trec  # what kind of thing does a question ask for?
      prompt_template: "<|VIRTUAL_PROMPT_0|> {text}<|VIRTUAL_PROMPT_1|> {label}"
      virtual_token_splits: [8, 6]
      truncate_field: text
      answer_only_loss: true
  prompt_tuning:
    new_prompt_init_text:
      - "Is this film review positive or negative?\n"
      - "What does this question ask for?\n It asks for the type:"
  data:
    train_ds: ???
  optim:
    distributed: true
    lr: 1e-2
    weight_decay: 0.01
    sched: {name: CosineAnnealing, warmup_ratio: 0.05}
