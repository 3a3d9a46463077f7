"""A decoder layer in PyTorch, with each kind of block that a workload can have."""

from collections.abc import Callable

import torch
from gpu_workloads import Shape
from torch import nn
from torch.nn import functional
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

CHUNK = 64  # of a delta net's tokens


def norm_for(shape: Shape) -> nn.Module:
    return nn.RMSNorm(shape.width) if shape.llama else nn.LayerNorm(shape.width)


def rotate(heads: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    x, y = heads.chunk(2, dim=-1)
    turned = torch.cat([x * angles.cos() - y * angles.sin(), y * angles.cos() + x * angles.sin()], -1)
    return turned.to(heads.dtype)


class Attention(nn.Module):  # type: ignore[misc]  # the type checker has no PyTorch
    """Caps, sinks and windows take FlexAttention when compiled, and whole score matrices when eager."""

    def __init__(self, shape: Shape, window: int, uses_flex: bool) -> None:
        super().__init__()
        self.shape, self.window = shape, window or shape.length
        packed = shape.head_size * (shape.heads + 2 * shape.key_heads)
        self.qkv = nn.Linear(shape.width, packed, bias=not shape.llama)
        self.out = nn.Linear(shape.heads * shape.head_size, shape.width, bias=not shape.llama)
        self.sinks = nn.Parameter(torch.zeros(shape.heads)) if shape.has_sinks else None
        self.is_plain = not (shape.cap or shape.has_sinks or window)
        self.blocks = None
        if uses_flex and not self.is_plain:
            device = self.out.weight.device
            self.blocks = create_block_mask(self.visibility(), None, None, shape.length, shape.length, device)

    def visibility(self) -> Callable[..., torch.Tensor]:
        window = self.window
        return lambda _sample, _head, query, key: (key <= query) & (query - key < window)

    def forward(self, x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
        shape = self.shape
        heads = self.qkv(x).unflatten(-1, (-1, shape.head_size)).transpose(1, 2)
        query, key, value = heads.split([shape.heads, shape.key_heads, shape.key_heads], dim=1)
        if shape.llama:
            query, key = rotate(query, angles), rotate(key, angles)
        if self.is_plain:
            attended = functional.scaled_dot_product_attention(
                query, key, value, dropout_p=shape.dropout, is_causal=True, enable_gqa=shape.llama
            )
        else:
            attended, log_sums = self.attend(query, key, value)
            if self.sinks is not None:
                attended = attended * torch.sigmoid(log_sums - self.sinks[:, None])[..., None]
        return self.out(attended.transpose(1, 2).flatten(2))

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Returns the output, and each query's log-sum-exp."""
        cap = self.shape.cap

        def capped(scores: torch.Tensor, *_places: torch.Tensor) -> torch.Tensor:
            return cap * torch.tanh(scores / cap) if cap else scores

        if self.blocks is not None:
            asked = AuxRequest(lse=True)
            out, more = flex_attention(
                query, key, value, capped, self.blocks, enable_gqa=True, return_aux=asked
            )
            return out, more.lse
        key, value = (part.repeat_interleave(query.size(1) // key.size(1), 1) for part in (key, value))
        places = torch.arange(query.size(2), device=query.device)
        is_visible = self.visibility()(None, None, places[:, None], places)
        scores = capped(query * query.size(3) ** -0.5 @ key.mT).masked_fill(~is_visible, -torch.inf)
        return scores.softmax(-1, dtype=scores.dtype) @ value, scores.logsumexp(
            -1
        ) if self.shape.has_sinks else None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def scan_chunks(
    reads: torch.Tensor, writes: torch.Tensor, keys: torch.Tensor, decays: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns each chunk's first state and corrected values. Unrolled, it would compile for minutes."""
    state = writes.new_zeros(*keys.shape[:2], keys.size(-1), writes.size(-1))
    states, corrections = [], []
    for read, write, key, decay in zip(
        *(part.unbind(2) for part in (reads, writes, keys, decays)), strict=True
    ):
        states.append(state)
        corrections.append(write - read @ state)
        state = decay * state + key.mT @ corrections[-1]
    return torch.stack(states, 2), torch.stack(corrections, 2)


def delta_rule(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, rate: torch.Tensor, log_decay: torch.Tensor
) -> torch.Tensor:
    """The gated delta rule in chunks, on [sample, head, token, feature]. The last two have one feature."""
    query, key, value, rate, log_decay = (
        part.float().unflatten(2, (-1, CHUNK)) for part in (query, key, value, rate, log_decay)
    )
    total = log_decay.cumsum(3)
    between = (total - total.mT).tril().exp().tril()
    system = (rate * key @ key.mT * between).tril(-1).float()
    targets = rate * torch.cat([key * total.exp(), value], -1)
    solved = torch.linalg.solve_triangular(system, targets, upper=False, unitriangular=True)
    reads, writes = solved.split([key.size(-1), value.size(-1)], -1)
    last = total[..., -1:, :]
    states, corrections = scan_chunks(reads, writes, key * (last - total).exp(), last.exp())
    return ((query * total.exp()) @ states + (query @ key.mT * between) @ corrections).flatten(2, 3)


class DeltaNet(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads, self.size = shape.delta_heads, shape.delta_size
        width = self.heads * self.size
        self.project = nn.Linear(shape.width, 4 * width + 2 * self.heads, bias=False)
        self.convolve = nn.Conv1d(3 * width, 3 * width, 4, padding=3, groups=3 * width, bias=False)
        self.norm = nn.RMSNorm(self.size)
        self.out = nn.Linear(width, shape.width, bias=False)

    def forward(self, x: torch.Tensor, _angles: torch.Tensor) -> torch.Tensor:
        width = self.heads * self.size
        mixed, gate, rate, decay = self.project(x).split([3 * width, width, self.heads, self.heads], -1)
        mixed = functional.silu(self.convolve(mixed.mT)[..., : x.size(1)]).mT
        query, key, value = mixed.unflatten(-1, (-1, self.size)).transpose(1, 2).chunk(3, 1)
        query, key = functional.normalize(query, dim=-1), functional.normalize(key, dim=-1)
        out = delta_rule(
            query, key, value, rate.sigmoid().mT[..., None], -functional.softplus(decay).mT[..., None]
        )
        return self.out(self.norm(out.float()).transpose(1, 2).flatten(2) * functional.silu(gate))


def activate(up: torch.Tensor, shape: Shape) -> torch.Tensor:
    if shape.llama:
        return functional.silu(up[..., : shape.mlp]) * up[..., shape.mlp :]
    return functional.gelu(up, approximate="tanh")


class Mlp(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.up = nn.Linear(shape.width, shape.mlp * (2 if shape.llama else 1), bias=not shape.llama)
        self.down = nn.Linear(shape.mlp, shape.width, bias=not shape.llama)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down(activate(self.up(x), self.shape))


class Experts(nn.Module):  # type: ignore[misc]
    """Sorts the tokens on the device, and takes two grouped products."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.router = nn.Linear(shape.width, shape.experts, bias=False)
        self.up = nn.Parameter(0.02 * torch.randn(shape.experts, 2 * shape.mlp, shape.width))
        self.down = nn.Parameter(0.02 * torch.randn(shape.experts, shape.width, shape.mlp))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shape, tokens = self.shape, x.flatten(0, 1).bfloat16()
        scores, chosen = self.router(tokens).topk(shape.chosen_experts)
        experts, order = chosen.flatten().sort()
        ends = torch.searchsorted(experts, torch.arange(shape.experts, device=x.device), right=True).int()
        up = functional.grouped_mm(tokens[order // shape.chosen_experts], self.up.bfloat16().mT, offs=ends)
        down = functional.grouped_mm(activate(up, shape), self.down.bfloat16().mT, offs=ends)
        by_token = down[order.argsort()].unflatten(0, chosen.shape)
        return (by_token * scores.softmax(-1)[..., None]).sum(1).view(x.shape)


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape, index: int, uses_flex: bool) -> None:
        super().__init__()
        self.dropout = nn.Dropout(shape.dropout)
        self.norms = nn.ModuleList([norm_for(shape), norm_for(shape)])
        is_delta_net = shape.delta_heads and index % 4 != 3
        window = shape.window if index % 2 == 0 else 0
        self.mix = DeltaNet(shape) if is_delta_net else Attention(shape, window, uses_flex)
        self.feed = Experts(shape) if shape.experts else Mlp(shape)

    def forward(self, x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
        x = x + self.dropout(self.mix(self.norms[0](x), angles))
        return x + self.dropout(self.feed(self.norms[1](x)))
