"""Runs one workload with PyTorch in bf16, and prints its tokens per second.

Usage: time_peer.py WORKLOAD

Each workload has a process of its own, since a second shape would make torch.compile turn to dynamic shapes.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from gpu_workloads import ASKINGS, LLAMA_1B, SHAPES, STEPS, WARM_UP, Asking, Shape
from torch import nn
from torch.nn import functional

Step = Callable[[int], tuple[torch.Tensor, int]]  # from a step's number to its loss and its count of tokens


def norm_for(shape: Shape) -> nn.Module:
    return nn.RMSNorm(shape.width) if shape.llama else nn.LayerNorm(shape.width)


class Layer(nn.Module):  # type: ignore[misc]  # the type checker has no PyTorch
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.norms = nn.ModuleList([norm_for(shape), norm_for(shape)])
        packed = shape.width // shape.heads * (shape.heads + 2 * shape.key_heads)
        self.qkv = nn.Linear(shape.width, packed, bias=not shape.llama)
        self.out = nn.Linear(shape.width, shape.width, bias=not shape.llama)
        self.up = nn.Linear(shape.width, shape.mlp * (2 if shape.llama else 1), bias=not shape.llama)
        self.down = nn.Linear(shape.mlp, shape.width, bias=not shape.llama)

    def forward(self, x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
        shape = self.shape
        heads = self.qkv(self.norms[0](x)).unflatten(-1, (-1, shape.width // shape.heads)).transpose(1, 2)
        query, key, value = heads.split([shape.heads, shape.key_heads, shape.key_heads], dim=1)
        if shape.llama:
            query, key = rotate(query, angles), rotate(key, angles)
        attended = functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, enable_gqa=shape.llama
        )
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        up = self.up(self.norms[1](x))
        if shape.llama:
            return x + self.down(functional.silu(up[..., : shape.mlp]) * up[..., shape.mlp :])
        return x + self.down(functional.gelu(up, approximate="tanh"))


def rotate(heads: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    x, y = heads.chunk(2, dim=-1)
    return torch.cat([x * angles.cos() - y * angles.sin(), y * angles.cos() + x * angles.sin()], -1).to(
        heads.dtype
    )


def compiled_model(shape: Shape) -> tuple[list[nn.Parameter], Step]:
    table = nn.Parameter(0.02 * torch.randn(shape.vocabulary, shape.width))
    positions = nn.Parameter(torch.zeros(shape.length, shape.width))
    layers = nn.ModuleList([Layer(shape) for _ in range(shape.layers)])
    final_norm = norm_for(shape)
    pairs = shape.width // shape.heads // 2
    angles = torch.arange(shape.length)[:, None] * 10000 ** (-torch.arange(pairs) / pairs)
    tokens = torch.tensor(shape.tokens())
    inputs, labels = (part.view(STEPS, shape.batch, shape.length) for part in (tokens[:-1], tokens[1:]))

    def loss_of(x: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = functional.linear(final_norm(x), table)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    # One layer's code serves all, which keeps compiling within the time.
    compiled_layers = [torch.compile(layer, dynamic=False) for layer in layers]
    compiled_loss = torch.compile(loss_of, dynamic=False)

    def step(number: int) -> tuple[torch.Tensor, int]:
        x = functional.embedding(inputs[number], table)
        x = x if shape.llama else x + positions
        for layer in compiled_layers:
            x = layer(x, angles)
        return compiled_loss(x, labels[number]), shape.batch * shape.length

    return [table, positions, *layers.parameters(), *final_norm.parameters()], step


def transformers_llama(shape: Shape) -> nn.Module:
    from transformers import AutoModelForCausalLM, LlamaConfig  # here, since a machine may have only PyTorch

    config = LlamaConfig(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_heads,
        intermediate_size=shape.mlp,
        vocab_size=shape.vocabulary,
        tie_word_embeddings=True,
        use_cache=False,
    )
    return AutoModelForCausalLM.from_config(config).to(torch.bfloat16)


def peft_model(shape: Shape) -> tuple[list[nn.Parameter], Step]:
    """LoRA on a bf16 base, with each batch padded to its longest example."""
    from peft import LoraConfig, get_peft_model

    base = transformers_llama(shape)
    model = get_peft_model(base, LoraConfig(r=shape.lora_rank, target_modules="all-linear")).train()
    all_lengths = shape.example_lengths()

    def step(number: int) -> tuple[torch.Tensor, int]:
        lengths = all_lengths[number * shape.batch : (number + 1) * shape.batch]
        ids = torch.full((shape.batch, max(lengths)), ord("a"), device=base.device)
        is_padding = torch.arange(max(lengths)) >= torch.tensor(lengths)[:, None]
        # Causal attention needs no mask for padding on the right, and is faster without one.
        return model(input_ids=ids, labels=ids.masked_fill(is_padding.to(ids.device), -100)).loss, sum(
            lengths
        )

    return [weight for weight in model.parameters() if weight.requires_grad], step


def tokens_per_second(shape: Shape, device: str = "cuda") -> float:
    with torch.device(device):
        weights, step = peft_model(shape) if shape.lora_rank else compiled_model(shape)
    optimizer = torch.optim.AdamW(weights, lr=3e-4, fused=True)
    rates = []
    for number in range(STEPS):
        start = time.perf_counter()
        with torch.autocast(device, dtype=torch.bfloat16):
            loss, tokens = step(number)
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        rates.append(tokens / (time.perf_counter() - start))
    return statistics.median(rates[WARM_UP:])


def generated_per_second(asking: Asking, device: str = "cuda") -> float:
    with torch.device(device):
        model = transformers_llama(LLAMA_1B).eval()
        rounds = torch.tensor(asking.prompts()).view(asking.rounds, asking.streams, -1)
    sampling = {"do_sample": True, "top_p": asking.top_p, "top_k": 0} if asking.top_p else {}
    lengths = {"min_new_tokens": asking.new_tokens, "max_new_tokens": asking.new_tokens}
    rates = []
    for ids in rounds:
        start = time.perf_counter()
        mask = torch.ones_like(ids)
        model.generate(ids, attention_mask=mask, use_cache=True, pad_token_id=0, **lengths, **sampling).cpu()
        rates.append(asking.streams * asking.timed_tokens / (time.perf_counter() - start))
    return statistics.median(rates[1:])


if __name__ == "__main__":
    name = sys.argv[1]
    print(generated_per_second(ASKINGS[name]) if name in ASKINGS else tokens_per_second(SHAPES[name]))
