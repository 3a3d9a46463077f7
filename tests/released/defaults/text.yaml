trainer: {max_steps: 4, precision: 32}
model: {num_layers: 1, hidden_size: 8, num_attention_heads: 2, global_batch_size: 4, max_position_embeddings: 2048,
        position_embedding_type: rope, init_method_std: 0.3, data: {data_prefix: text.txt, splits_string: "100,0,0"}}
