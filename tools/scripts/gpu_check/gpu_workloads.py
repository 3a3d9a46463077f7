"""The shapes and the data that braid and its peers run on a GPU. Both sides get the same tokens."""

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


@dataclass(frozen=True)
class Asking:
    """Generation by LLAMA_1B, in rounds of `streams` answers at once. The first round is not timed."""

    streams: int = 1
    prompt_tokens: int = 16
    new_tokens: int = 128
    rounds: int = 4
    top_p: float = 0  # 0: greedy
    in_nf4: bool = False

    @property
    def timed_tokens(self) -> int:
        """Of one answer. With a single new token, it is the prompt's reading that is timed."""
        return self.prompt_tokens if self.new_tokens == 1 else self.new_tokens

    def prompts(self) -> list[list[int]]:
        """They have no beginning in common, so no cache shortens their reading."""
        draw = random.Random(1)
        return [draw.choices(range(32, 127), k=self.prompt_tokens) for _ in range(self.rounds * self.streams)]


ASKINGS = {
    "generate-one": Asking(),
    "generate-32": Asking(streams=32),
    "generate-prompt": Asking(prompt_tokens=2000, new_tokens=1, rounds=33),
    "generate-top-p": Asking(top_p=0.9),
    "generate-nf4": Asking(in_nf4=True),
}
