"""What two ranks, long sequences, a large corpus and starting up cost, each beside the plain case."""

import argparse
import os
import statistics
import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from time import monotonic, sleep

from braid_run import HAS_BF16, Timings, gemm_rate, parser_for, planned, scratch_run, step_seconds
from workloads import WORKLOADS, Workload

GPT2 = WORKLOADS["gpt2-124m"]
LAYOUTS = {
    "data, with the distributed optimizer": ["model.optim.distributed=true"],
    "tensor, with sequence parallelism": [
        "model.tensor_model_parallel_size=2",
        "model.sequence_parallel=true",
    ],
    "pipeline, zero bubble": ["model.pipeline_model_parallel_size=2", "model.pipeline_schedule=zero_bubble"],
    "context": ["model.context_parallel_size=2", "model.optim.distributed=true"],
}
EXPERT_LAYOUTS = {"expert": ["model.expert_model_parallel_size=2", "model.optim.distributed=true"]}
MPIRUN = ["mpirun", "--allow-run-as-root", "-np", "2", "--bind-to", "core", "--mca", "btl", "self,vader"]


def one_turn(
    options: argparse.Namespace, workload: Workload, corpus_tokens: int = 0
) -> AbstractContextManager[tuple[list[str], Path]]:
    return scratch_run(options.program, workload, options.precision, workload.steps + 1, corpus_tokens)


def two_ranks(
    options: argparse.Namespace, model: Workload = GPT2, layouts: dict[str, list[str]] = LAYOUTS
) -> None:
    """Each turn of two ranks is set against the turns of one rank on either side of it."""
    workload = replace(model, batch=8, length=options.length, steps=1)
    threads = len(os.sched_getaffinity(0)) // 2

    def time(launcher: list[str], settings: list[str]) -> float:
        timings = Timings()
        with one_turn(options, workload) as (command, folder):
            timings.run([*launcher, *command, "model.micro_batch_size=1", *settings])
            timings.add(" ".join(launcher[:1] + settings), step_seconds(folder))
        return timings.step

    one_rank = [f"trainer.threads={2 * threads}"]
    shares: dict[tuple[str, bool], list[float]] = {}
    before = time([], one_rank)
    for _ in range(options.rounds):
        for name, layout in layouts.items():
            settings = ["trainer.devices=2", f"trainer.threads={threads}", *layout]
            steps = {over_mpi: time(MPIRUN if over_mpi else [], settings) for over_mpi in (False, True)}
            after = time([], one_rank)
            for over_mpi, step in steps.items():
                shares.setdefault((name, over_mpi), []).append((before + after) / 2 / step)
            before = after
    print("| Two ranks, as a share of one rank's speed | Threads | MPI |\n|---|---|---|")
    for name in layouts:
        on_threads, on_mpi = (statistics.mean(shares[name, over_mpi]) for over_mpi in (False, True))
        print(f"| {name} | {on_threads:.2f} | {on_mpi:.2f} |")


def two_expert_ranks(options: argparse.Namespace) -> None:
    two_ranks(options, WORKLOADS["mixture-300m"], EXPERT_LAYOUTS)


def context_memory(options: argparse.Namespace) -> None:
    """As the pool measures it in the step that `braid plan` runs."""
    with one_turn(options, replace(GPT2, batch=1, length=8192)) as (command, _):
        one, four = (
            planned([*command, f"trainer.devices={ranks}", f"model.context_parallel_size={ranks}"])
            for ranks in (1, 4)
        )
    share = four["bytes_at_peak"]["activations"] / one["bytes_at_peak"]["activations"]
    print(f"one of 4 context ranks has {share:.3f} of one rank's activations")


def long_sequences(options: argparse.Namespace) -> None:
    """Both have 5,120 tokens in a step."""
    print("| Length | Tokens/s | Share of the GEMM rate | Peak memory | Planned |\n|---|---|---|---|---|")
    for batch, length in ((10, 512), (1, 5120)):
        workload = replace(GPT2, batch=batch, length=length, steps=1)
        timings = Timings()
        with one_turn(options, workload) as (command, folder):
            before = gemm_rate(options.program, options.precision)
            timings.run(command)
            timings.add(str(length), step_seconds(folder))
            rate = (before + gemm_rate(options.program, options.precision)) / 2
            plan = planned(command)
        print(
            f"| {length} | {workload.tokens / timings.step:.0f} | {plan['flops'] / timings.step / rate:.2f} "
            f"| {timings.peak_bytes / 1e9:.2f} GB | {plan['peak_bytes'] / 1e9:.2f} GB |"
        )


def large_corpus(options: argparse.Namespace) -> None:
    """On the small recipe, whose short steps would show it most."""
    sizes = {1_000_000: Timings(), 10_000_000: Timings()}
    for _ in range(3 * options.rounds):
        for tokens, timings in sizes.items():
            with one_turn(options, WORKLOADS["small-recipe"], tokens) as (command, folder):
                timings.run(command)
                timings.add(str(tokens), step_seconds(folder))
    for tokens, timings in sizes.items():
        print(f"a step on {tokens:,} tokens: {1000 * timings.step:.1f} ms")


def start_up(options: argparse.Namespace) -> None:
    """From the launch to the start of the first step."""
    seconds = []
    for _ in range(3):
        with one_turn(options, GPT2) as (command, folder):
            metrics, start = folder / "run/metrics.jsonl", monotonic()
            command.append("model.encoder_seq_length=8")
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
                while run.poll() is None and not (metrics.exists() and metrics.read_text().endswith("\n")):
                    sleep(0.01)
                elapsed = monotonic() - start
                run.kill()
            seconds.append(elapsed - step_seconds(folder)[0])
    print("start-up: " + ", ".join(f"{value:.2f} s" for value in seconds))


def main() -> None:
    parts: dict[str, Callable[[argparse.Namespace], None]] = {
        "ranks": two_ranks,
        "experts": two_expert_ranks,
        "context": context_memory,
        "length": long_sequences,
        "corpus": large_corpus,
        "start": start_up,
    }
    parser = parser_for("scale", __doc__)
    parser.add_argument("--part", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--precision", choices=["bf16", "32"], default="bf16" if HAS_BF16 else "32")
    parser.add_argument("--length", type=int, default=512, help="of each of the two ranks' 8 micro-batches")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    for name in options.part:
        parts[name](options)
        print(flush=True)


if __name__ == "__main__":
    main()
