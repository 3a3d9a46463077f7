# Trains GPT-2 124M from scratch on 8 data-parallel ranks, with GPT-3's batch and optimizer settings for that size.
#   braid plan configs/gpt2_124m.yaml
#   braid train configs/gpt2_124m.yaml model.data.data_prefix=corpus_text_document
trainer:
  devices: 8
  precision: bf16
  max_tokens: 10_000_000_000
  val_check_interval: 500
  limit_val_batches: 20
model:
  global_batch_size: 512
  num_layers: 12
  hidden_size: 768
  num_attention_heads: 12
  encoder_seq_length: 1024
  activation: openai_gelu
  override_vocab_size: 50257
  tokenizer: {library: huggingface, type: openai-community/gpt2}
  data: {splits_string: "999,1,0"}
  optim:
    distributed: true
    lr: 6e-4
    weight_decay: 0.1
    betas: [0.9, 0.95]
    sched: {name: CosineAnnealing, warmup_steps: 700, min_lr: 6e-5}
