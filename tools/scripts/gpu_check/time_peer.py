"""Runs one workload with PyTorch in bf16, and prints its tokens per second.

Usage: time_peer.py WORKLOAD [compiled|eager|warm-up]

`warm-up` only fills the compiler's cache, by one pass through a layer of each kind, so that it can run beside
other checks.

Each workload has a process of its own, since a second shape would make torch.compile turn to dynamic shapes.
"""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from gpu_workloads import ASKINGS, IS_REHEARSAL, SHAPES, STEPS, WARM_UP, Asking, Shape
from peer_layers import Layer, norm_for
from torch import nn
from torch.nn import functional

Step = Callable[[int], tuple[torch.Tensor, int]]  # from a step's number to its loss and its count of tokens
DEVICE = "cpu" if IS_REHEARSAL else "cuda"


def own_model(shape: Shape, compiles: bool) -> tuple[list[nn.Parameter], Step]:
    table = nn.Parameter(0.02 * torch.randn(shape.vocabulary, shape.width))
    positions = nn.Parameter(torch.zeros(shape.length, shape.width))
    # On a CPU, FlexAttention has no backward pass.
    layers = nn.ModuleList(
        [Layer(shape, index, compiles and not IS_REHEARSAL) for index in range(shape.layers)]
    )
    final_norm = norm_for(shape)
    pairs = shape.head_size // 2
    angles = torch.arange(shape.length)[:, None] * 10000 ** (-torch.arange(pairs) / pairs)
    tokens = torch.tensor(shape.tokens())
    inputs, labels = (part.view(STEPS, shape.batch, shape.length) for part in (tokens[:-1], tokens[1:]))

    def loss_of(x: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = functional.linear(final_norm(x), table)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    def compiled(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        backend = (
            "eager" if IS_REHEARSAL else "inductor"
        )  # a rehearsal traces the code, and builds no kernels
        return torch.compile(function, dynamic=False, backend=backend) if compiles else function

    # One layer's code serves all of its kind, which keeps compiling within the time.
    compiled_layers = [compiled(layer) for layer in layers]
    compiled_loss = compiled(loss_of)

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


def optimizers_for(weights: list[nn.Parameter], shape: Shape) -> list[torch.optim.Optimizer]:
    """Muon takes the layers' matrices, which follow the two tables."""
    matrices = {weight for weight in weights[2:] if shape.muon and weight.dim() == 2}
    adam = torch.optim.AdamW([weight for weight in weights if weight not in matrices], lr=3e-4, fused=True)
    return [adam, torch.optim.Muon(list(matrices), lr=3e-4)] if matrices else [adam]


def warm_up(shape: Shape) -> None:
    layers = 4 if shape.delta_heads else 2 if shape.window else 1
    with torch.device(DEVICE):
        _, step = own_model(replace(shape, layers=layers), compiles=True)
    with torch.autocast(DEVICE, dtype=torch.bfloat16):
        loss, _ = step(0)
    loss.backward()


def tokens_per_second(shape: Shape, compiles: bool) -> float:
    with torch.device(DEVICE):
        weights, step = peft_model(shape) if shape.lora_rank else own_model(shape, compiles)
    optimizers = optimizers_for(weights, shape)
    rates = []
    for number in range(STEPS):
        start = time.perf_counter()
        with torch.autocast(DEVICE, dtype=torch.bfloat16):
            loss, tokens = step(number)
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        rates.append(tokens / (time.perf_counter() - start))
    return statistics.median(rates[WARM_UP:])


def generated_per_second(asking: Asking) -> float:
    with torch.device(DEVICE):
        model = transformers_llama(SHAPES["llama"]).eval()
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


def main(name: str, mode: str = "eager") -> None:
    if name in ASKINGS:
        print(generated_per_second(ASKINGS[name]))
    elif mode == "warm-up":
        warm_up(SHAPES[name])
    else:
        print(tokens_per_second(SHAPES[name], mode == "compiled"))


if __name__ == "__main__":
    main(*sys.argv[1:])
