"""Times late resumes and launches on many examples, each at two sizes, and compares Muon with AdamW."""

import argparse
import json
import random
import string
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import xxhash
from braid_run import HAS_BF16, Timings, parser_for, read_metrics, scratch_run, step_seconds, write_lines
from workloads import WORKLOADS

TINY = {"num_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "encoder_seq_length": 64}
RECIPE = Path(__file__).parents[2] / "configs/small_recipe.yaml"


def tiny_command(program: str, work: Path, data: dict[str, Any]) -> list[str]:
    """Each launch makes one step, and saves."""
    config = {
        "trainer": {"accelerator": "cpu", "precision": 32, "max_steps": 10**8, "max_time": 0},
        "exp_manager": {"explicit_log_dir": str(work / "run")},
        "model": TINY | {"global_batch_size": 16, "data": data | {"index_mapping_dir": str(work / "cache")}},
    }
    (work / "run.yaml").write_text(json.dumps(config))
    return [program, "train", str(work / "run.yaml")]


def launch_seconds(command: list[str]) -> float:
    start = time.monotonic()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "stopped after step" in result.stdout, result.stderr
    return time.monotonic() - start


def move_checkpoint(checkpoint: Path, samples: int) -> None:
    """Rewrites the manifest as if the run had read that many samples, equally many of each source."""
    manifest = json.loads((checkpoint / "manifest.json").read_text())
    manifest |= {"step": samples // 16, "samples": samples, "tokens": samples * 64}
    sources = manifest["stages"][-1]["sources"]
    for source in sources:
        source["drawn"] = samples // len(sources)
    (checkpoint / "manifest.json").write_text(json.dumps(manifest))
    files = sorted(path for path in checkpoint.iterdir() if path.name != "checksums.txt")
    sums = "".join(f"{xxhash.xxh64_hexdigest(path.read_bytes())}  {path.name}\n" for path in files)
    (checkpoint / "checksums.txt").write_text(sums)
    checkpoint.rename(checkpoint.with_name(f"step-{manifest['step']:08}"))


def resume(options: argparse.Namespace, folder: Path) -> None:
    for sources in (100, 1000):
        work, samples, blend = folder / str(sources), 250_000 * sources, []
        work.mkdir()
        for number in range(sources):
            (work / f"{number}.txt").write_text("".join(random.choices(string.ascii_letters, k=100_000)))
            blend += ["1", str(work / f"{number}.txt")]
        command = tiny_command(options.program, work, {"data_prefix": blend})
        launch_seconds(command)
        move_checkpoint(work / "run/checkpoints/step-00000001", samples)
        print(f"{sources} sources, resumed at sample {samples:.1e}: {launch_seconds(command):.2f} s")


def examples(options: argparse.Namespace, folder: Path) -> None:
    for count in (100_000, 1_000_000):
        work = folder / str(count)
        work.mkdir()
        records = ({"input": f"What is {n} doubled?", "output": f"It is {2 * n}."} for n in range(count))
        files = [write_lines(work / "examples.jsonl", records)]
        command = tiny_command(options.program, work, {"train_ds": {"file_names": files}})
        first, second = launch_seconds(command), launch_seconds(command)
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", "4"]
        mpirun += ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
        mpirun += ["--mca", "mpi_yield_when_idle", "1"]
        ranks = launch_seconds([*mpirun, *command, f"model.data.index_mapping_dir={work}/empty"])
        print(f"{count} examples: {first:.2f} s, then {second:.2f} s; 4 MPI ranks, uncached, {ranks:.2f} s")


def recipe(options: argparse.Namespace, work: Path) -> None:
    """Muon gets three quarters of the steps, with a schedule of that length."""
    for rule, steps in (("adamw", 2000), ("muon", 1500)):
        for rate in (1e-3, 2e-3, 4e-3, 8e-3, 16e-3):
            run = work / f"{rule}-{rate}"
            optim = {"name": rule, "lr": rate, "sched": {"min_lr": rate / 10}}
            settings = [f"model.optim={json.dumps(optim)}", f"trainer.max_steps={steps}"]
            settings += [f"model.data.data_prefix={options.text}", f"exp_manager.explicit_log_dir={run}"]
            Timings().run([options.program, "train", str(RECIPE), *settings])
            loss = read_metrics(run)[-1]["val_loss"]
            print(f"{rule}, {steps} steps at a rate of {rate}: {loss:.4f}", flush=True)


def update(options: argparse.Namespace, work: Path) -> None:
    """Muon's time is the difference between two steps of one short sample, which differ in nothing else."""
    gpt2 = WORKLOADS["gpt2-124m"]
    for precision in ("bf16", "32") if HAS_BF16 else ("32",):
        seconds = []
        for rule, samples, length in (("adamw", 1, 16), ("muon", 1, 16), ("muon", 32, 512)):
            settings = [f"model.global_batch_size={samples}", f"model.micro_batch_size={min(samples, 4)}"]
            settings += [f"model.encoder_seq_length={length}", f"model.optim.name={rule}"]
            with scratch_run(options.program, gpt2, precision, 2, 100_000) as (command, folder):
                Timings().run(command + settings)
                seconds.append(step_seconds(folder)[-1])
        extra = seconds[1] - seconds[0]
        print(f"precision {precision}: Muon adds {extra:.2f} s, which is {extra / seconds[2]:.1%} of a step")


def main() -> None:
    parts = {part.__name__: part for part in (resume, examples, recipe, update)}
    parser = parser_for("long", __doc__)
    parser.add_argument("text", type=Path, metavar="TEXT", help="the small recipe's corpus")
    parser.add_argument("--part", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.part:
        with tempfile.TemporaryDirectory() as work:
            parts[name](options, Path(work))


if __name__ == "__main__":
    main()
