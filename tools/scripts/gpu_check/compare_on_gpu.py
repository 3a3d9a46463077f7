"""Trains two shapes with braid and with torch.compile on one GPU, in bf16, and prints the ratio.

Usage, in a folder with text.txt: compare_on_gpu.py BRAID_COMMAND...
"""

import json
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

STEPS = 12
WARM_UP = 4


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    key_heads: int
    mlp: int
    vocabulary: int
    batch: int
    length: int
    llama: bool


SHAPES = {
    "GPT-2 124M": Shape(12, 768, 12, 12, 3072, 50304, 16, 1024, llama=False),
    "Llama 1B": Shape(16, 2048, 32, 8, 8192, 128256, 4, 2048, llama=True),
}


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


def time_peer(shape: Shape, device: str = "cuda") -> float:
    with torch.device(device):
        table = nn.Parameter(0.02 * torch.randn(shape.vocabulary, shape.width))
        positions = nn.Parameter(torch.zeros(shape.length, shape.width), requires_grad=not shape.llama)
        layers = nn.ModuleList([Layer(shape) for _ in range(shape.layers)])
        final_norm = norm_for(shape)
        pairs = shape.width // shape.heads // 2
        angles = torch.arange(shape.length)[:, None] * 10000 ** (-torch.arange(pairs) / pairs)
        ids = torch.randint(shape.vocabulary, (shape.batch, shape.length + 1))

    def loss_of(x: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(
            functional.linear(final_norm(x), table).flatten(0, 1), ids[:, 1:].flatten()
        )

    # One layer's code serves all, which keeps compiling within the time.
    compiled_layers = [torch.compile(layer) for layer in layers]
    compiled_loss = torch.compile(loss_of)
    weights = [table, positions, *layers.parameters(), *final_norm.parameters()]
    optimizer = torch.optim.AdamW(weights, lr=3e-4, fused=True)
    seconds = []
    for _ in range(STEPS):
        start = time.perf_counter()
        with torch.autocast(device, dtype=torch.bfloat16):
            x = functional.embedding(ids[:, :-1], table) + positions
            for layer in compiled_layers:
                x = layer(x, angles)
            loss = compiled_loss(x)
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[WARM_UP:])


def time_braid(shape: Shape, command: list[str], accelerator: str = "gpu") -> float:
    model: dict[str, object] = {
        "num_layers": shape.layers,
        "hidden_size": shape.width,
        "num_attention_heads": shape.heads,
        "num_query_groups": shape.key_heads,
        "ffn_hidden_size": shape.mlp,
        "override_vocab_size": shape.vocabulary,
        "encoder_seq_length": shape.length,
        "global_batch_size": shape.batch,
        "micro_batch_size": shape.batch,
        "activation": "swiglu" if shape.llama else "openai_gelu",
        "data": {"data_prefix": "text.txt", "splits_string": "1,0,0"},
    }
    if shape.llama:
        model |= {"normalization": "rmsnorm", "position_embedding_type": "rope", "bias": False}
    name = f"speed{shape.width}"
    trainer = {"accelerator": accelerator, "precision": "bf16", "max_steps": STEPS}
    config = {"trainer": trainer, "exp_manager": {"create_checkpoint_callback": False}, "model": model}
    Path(f"{name}.yaml").write_text(json.dumps(config))
    subprocess.run([*command, "train", f"{name}.yaml"], check=True)
    lines = Path(f"runs/{name}/metrics.jsonl").read_text().splitlines()
    return float(statistics.median(json.loads(line)["step_s"] for line in lines[WARM_UP:]))


def main() -> None:
    for name, shape in SHAPES.items():
        ours, theirs = time_braid(shape, sys.argv[1:]), time_peer(shape)
        torch.cuda.empty_cache()
        tokens = shape.batch * shape.length
        rates = f"braid {tokens / ours:.0f} tokens/s, torch.compile {tokens / theirs:.0f}"
        print(f"{name}: {rates}: {theirs / ours:.2f} times", flush=True)


if __name__ == "__main__":
    main()
