"""The shapes and the data that braid and its peers train on a GPU. Both sides get the same tokens."""

import random
from dataclasses import dataclass, replace

STEPS = 12
WARM_UP = 4  # the first steps are not timed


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
    dropout: float = 0
    lora_rank: int = 0  # on every linear layer but the output layer; the data are then examples
    packs: bool = False
    has_peer: bool = False

    def tokens(self) -> list[int]:
        """A corpus with Zipf's frequencies, since a frequent token slows the embedding's gradient."""
        weights = [1 / (rank + 1) for rank in range(self.vocabulary)]
        count = STEPS * self.batch * self.length + 1
        return random.Random(1).choices(range(self.vocabulary), weights, k=count)

    def example_lengths(self) -> list[int]:
        """Enough examples for every step. Their mean is 230 tokens, if the shape's length allows."""
        draw = random.Random(1)
        count = STEPS * self.batch * (self.length // 200 + 1 if self.packs else 1)
        return [min(draw.randint(40, 420), self.length) for _ in range(count)]


GPT2 = Shape(12, 768, 12, 12, 3072, 50304, 16, 1024, llama=False)
LLAMA_1B = Shape(16, 2048, 32, 8, 8192, 128256, 4, 2048, llama=True)
SHAPES = {
    "gpt2": replace(GPT2, has_peer=True),
    "llama": replace(LLAMA_1B, has_peer=True),
    "lora-ragged": replace(LLAMA_1B, batch=8, length=512, lora_rank=16, has_peer=True),
    "lora-packed": replace(LLAMA_1B, lora_rank=16, packs=True),
    "gpt2-odd-vocabulary": replace(GPT2, vocabulary=50257),
    "gpt2-dropout": replace(GPT2, dropout=0.1),
    "llama-long": replace(LLAMA_1B, batch=1, length=8192),  # attention is cut into slices
}
