trainer: {max_steps: 4, precision: 32}
model: {restore_from_path: base, global_batch_size: 4, objective: dpo, data: {train_ds: pairs.jsonl}}
