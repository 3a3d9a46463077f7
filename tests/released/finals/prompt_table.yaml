trainer: {precision: 32, max_steps: 10}
exp_manager: {create_checkpoint_callback: false}
model:
  encoder_seq_length: 16
  global_batch_size: 4
  data: {train_ds: examples.jsonl, validation_ds: examples.jsonl}
  optim: {lr: 0.03}
  restore_from_path: base
  new_tasks: [count]
  task_templates: [{taskname: count, prompt_template: "<|VIRTUAL_PROMPT_0|>{input} {output}", total_virtual_tokens: 2}]
