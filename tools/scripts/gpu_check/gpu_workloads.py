"""The shapes and the data that braid and its peers run on a GPU. Both sides get the same tokens."""

import os
import random
from dataclasses import dataclass, replace

IS_REHEARSAL = "GPU_CHECK_REHEARSAL" in os.environ  # the workloads are then tiny, and the peers use the CPU
STEPS = 3 if IS_REHEARSAL else 12
WARM_UP = 1 if IS_REHEARSAL else 4  # the first steps are not timed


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
    has_peer: bool = True
    own_head_size: int = 0
    window: int = 0  # in every other layer
    cap: float = 0
    has_sinks: bool = False  # the model is then of gpt-oss's family
    experts: int = 0  # each of the width `mlp`
    chosen_experts: int = 0
    delta_heads: int = 0  # three layers in four are then delta nets
    delta_size: int = 128
    muon: bool = False
    braid_keys: tuple[str, ...] = ()  # for what PyTorch has no form of

    @property
    def head_size(self) -> int:
        return self.own_head_size or self.width // self.heads

    def for_this_run(self) -> "Shape":
        if not IS_REHEARSAL:
            return self
        sizes = replace(
            self, layers=min(self.layers, 4), width=64, mlp=64, vocabulary=264, batch=1, length=64
        )
        heads = replace(sizes, heads=2, key_heads=1 if self.llama else 2, own_head_size=0, delta_size=16)
        few = {"experts": 4, "chosen_experts": 2, "delta_heads": 2, "window": 16}
        return replace(heads, **{name: value for name, value in few.items() if getattr(self, name)})  # type: ignore[arg-type]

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
# A layer's cost shows as well in a few layers with a small vocabulary, and those start sooner.
LAYERS_OF_1B = replace(LLAMA_1B, layers=4, vocabulary=32000)
FEW_LAYERS = replace(LAYERS_OF_1B, layers=2, batch=2, length=4096)
WORKLOADS = {
    "gpt2": GPT2,
    "llama": LLAMA_1B,
    "32k": replace(LAYERS_OF_1B, batch=1, length=32768),
    # The layers of Qwen3-30B-A3B, Qwen3.5 2B, gpt-oss with a quarter of its experts, and Gemma 2 2B.
    "experts": replace(FEW_LAYERS, key_heads=4, own_head_size=128, mlp=768, experts=128, chosen_experts=8),
    "delta-net": replace(FEW_LAYERS, layers=4, heads=8, key_heads=2, mlp=6144, delta_heads=16),
    "sinks": replace(
        FEW_LAYERS,
        width=2880,
        heads=64,
        own_head_size=64,
        mlp=2880,
        window=128,
        has_sinks=True,
        experts=8,
        chosen_experts=4,
    ),
    "caps": replace(FEW_LAYERS, width=2304, heads=8, key_heads=4, own_head_size=256, mlp=9216, cap=50),
    "dropout": replace(GPT2, dropout=0.1),
    "exact": replace(LAYERS_OF_1B, braid_keys=("trainer.exact=true",)),
    "muon": replace(LAYERS_OF_1B, muon=True),
    "lora-ragged": replace(LLAMA_1B, batch=8, length=512, lora_rank=16),
    "qlora": replace(
        LLAMA_1B, batch=8, length=512, lora_rank=16, braid_keys=("model.peft.quantize_base=true",)
    ),
    "lora-packed": replace(LLAMA_1B, lora_rank=16, packs=True, has_peer=False),
    "gpt2-odd-vocabulary": replace(GPT2, vocabulary=50257, has_peer=False),
    "llama-8k": replace(LLAMA_1B, batch=1, length=8192, has_peer=False),  # attention is cut by heads
}
SHAPES = {name: shape.for_this_run() for name, shape in WORKLOADS.items()}


@dataclass(frozen=True)
class Asking:
    """Generation by LLAMA_1B, in rounds of `streams` answers at once. The first round is not timed."""

    streams: int = 1
    prompt_tokens: int = 16
    new_tokens: int = 128
    rounds: int = 4
    top_p: float = 0  # 0: greedy
    in_nf4: bool = False

    def for_this_run(self) -> "Asking":
        if not IS_REHEARSAL:
            return self
        return replace(
            self, streams=min(self.streams, 2), prompt_tokens=8, new_tokens=min(self.new_tokens, 4), rounds=3
        )

    @property
    def timed_tokens(self) -> int:
        """Of one answer. With a single new token, it is the prompt's reading that is timed."""
        return self.prompt_tokens if self.new_tokens == 1 else self.new_tokens

    def prompts(self) -> list[list[int]]:
        """They have no beginning in common, so no cache shortens their reading."""
        draw = random.Random(1)
        return [draw.choices(range(32, 127), k=self.prompt_tokens) for _ in range(self.rounds * self.streams)]


QUESTIONS = {
    "generate-one": Asking(),
    "generate-32": Asking(streams=32),
    "generate-prompt": Asking(prompt_tokens=2000, new_tokens=1, rounds=33),
    "generate-top-p": Asking(top_p=0.9),
    "generate-nf4": Asking(in_nf4=True),
}
ASKINGS = {name: asking.for_this_run() for name, asking in QUESTIONS.items()}
