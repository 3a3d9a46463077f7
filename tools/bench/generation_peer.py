"""llama.cpp through its C interface, so that Python adds only a few calls to each step."""

import os
import time
from pathlib import Path

import llama_cpp as llama
from llama_cpp._logger import set_verbose

set_verbose(False)
BATCH = 512


def seconds(
    file: Path, prompts: list[list[int]], tokens: int, top_p: float | None, flash: bool
) -> tuple[float, float]:
    """The time until each prompt has its first token, and the time for `tokens` more of each.

    The first includes making the cache, as braid's does.
    """
    model = llama.llama_model_load_from_file(bytes(file), llama.llama_model_default_params())
    options = llama.llama_context_default_params()
    options.n_seq_max = len(prompts)
    options.n_ctx = len(prompts) * (len(prompts[0]) + tokens + 1)
    options.n_threads = options.n_threads_batch = len(os.sched_getaffinity(0))
    options.flash_attn_type = int(flash)
    start = time.perf_counter()
    context = llama.llama_init_from_model(model, options)
    making = time.perf_counter() - start
    sampler = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
    stages = (
        [llama.llama_sampler_init_top_p(top_p, 1), llama.llama_sampler_init_dist(1)]
        if top_p
        else [llama.llama_sampler_init_greedy()]
    )
    for stage in stages:
        llama.llama_sampler_chain_add(sampler, stage)
    batch = llama.llama_batch_init(BATCH, 0, 1)

    def decode(rows: list[tuple[int, int, int, bool]]) -> list[int]:
        """A row is a token, its position, its sequence, and whether it gives the next token."""
        batch.n_tokens = len(rows)
        for row, values in enumerate(rows):
            batch.token[row], batch.pos[row], batch.seq_id[row][0], batch.logits[row] = values
            batch.n_seq_id[row] = 1
        if llama.llama_decode(context, batch) != 0:
            raise RuntimeError("llama_decode has failed")
        return [
            llama.llama_sampler_sample(sampler, context, row) for row, values in enumerate(rows) if values[3]
        ]

    decode([(0, 0, 0, True)])  # brings in the weights' pages, which is a part of loading
    llama.llama_memory_clear(llama.llama_get_memory(context), True)
    rows = [
        (token, place, index, place + 1 == len(prompt))
        for index, prompt in enumerate(prompts)
        for place, token in enumerate(prompt)
    ]
    start = time.perf_counter()
    last = [token for first in range(0, len(rows), BATCH) for token in decode(rows[first : first + BATCH])]
    middle = time.perf_counter()
    for step in range(tokens):
        last = decode([(token, len(prompts[index]) + step, index, True) for index, token in enumerate(last)])
    end = time.perf_counter()
    llama.llama_batch_free(batch)
    llama.llama_sampler_free(sampler)
    llama.llama_free(context)
    llama.llama_model_free(model)
    return making + middle - start, end - middle
