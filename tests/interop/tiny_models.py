"""Tiny random models of each family, and ragged examples for them."""

import random

import torch
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY = 97
LLAMA = {"model_type": "llama", "num_key_value_heads": 2, "intermediate_size": 45}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
FAMILIES = {
    "gpt2": {"model_type": "gpt2", "embd_pdrop": 0.0, "resid_pdrop": 0.0, "attn_pdrop": 0.0},
    "llama": LLAMA | {"attention_bias": True, "tie_word_embeddings": True},
    "llama3": LLAMA | {"rope_parameters": LLAMA3_ROPE, "mlp_bias": True},
    "linear": LLAMA | {"rope_parameters": {"rope_type": "linear", "rope_theta": 100.0, "factor": 3.0}},
    "mistral": LLAMA | {"model_type": "mistral", "head_dim": 12},
    "qwen2": LLAMA | {"model_type": "qwen2"},
    "qwen3": LLAMA | {"model_type": "qwen3", "head_dim": 16},
}


def tiny_model(family):
    torch.manual_seed(0)
    sizes = {
        "num_hidden_layers": 3,
        "hidden_size": 32,
        "num_attention_heads": 4,
        "max_position_embeddings": 64,
    }
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**FAMILIES[family], **sizes, **tokens))
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return model


def ragged_examples():
    draw = random.Random(0)
    rows = [[draw.randrange(VOCABULARY) for _ in range(draw.randint(2, 40))] for _ in range(8)]
    return [
        {"input_ids": ids, "labels": [draw.choice([token, token, -100]) for token in ids]} for ids in rows
    ]


def mean_loss(model, examples):
    logits = torch.cat([model(torch.tensor([example["input_ids"]])).logits[0, :-1] for example in examples])
    return torch.nn.functional.cross_entropy(
        logits, torch.tensor(sum((e["labels"][1:] for e in examples), []))
    )


def config_for(braid, base, examples):
    files = {"file_names": [braid.write_lines("examples.jsonl", examples)]}
    data = {"train_ds": files, "validation_ds": files}
    return {
        "trainer": {"precision": 32},
        "model": {"restore_from_path": base, "global_batch_size": 8, "data": data},
    }
