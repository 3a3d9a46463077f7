"""Trains the same shape with braid and with PyTorch, in turns, and prints speed and peak memory as ratios."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from braid_run import step_seconds, training_command
from workloads import WORKLOADS

# Fresh pages are costly. With these PyTorch's allocator keeps its memory, and gets it in huge pages.
PEER_ALLOCATOR = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(32 << 30),
}


@dataclass
class Side:
    precision: str
    mode: str | None = None  # the peer's; None for braid
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    @property
    def label(self) -> str:
        precision = "fp32" if self.precision == "32" else self.precision
        return f"PyTorch {self.mode}, {precision}" if self.mode else f"braid, {precision}"

    def run(self, command: list[str], environment: dict[str, str]) -> str:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment)
        assert process.stdout is not None
        output: str = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"{self.label} failed")
        self.peak_bytes = max(self.peak_bytes, usage.ru_maxrss * 1024)
        return output


def time_braid(side: Side, program: str, name: str, steps: int) -> list[float]:
    workload = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        command = training_command(program, workload, folder, side.precision, steps)
        command.append("exp_manager.create_checkpoint_callback=false")
        if workload.lora_rank:  # an adapter needs a base in files, which one short step leaves behind
            base = [
                f"exp_manager.explicit_log_dir={folder}/base",
                "trainer.max_steps=1",
                "model.encoder_seq_length=8",
            ]
            subprocess.run(command + base, stdout=subprocess.DEVNULL, check=True)
            lora = f"{{adapter_dim: {workload.lora_rank}, target_modules: [all]}}"
            command += [
                f"model.restore_from_path={folder}/base/final",
                f"model.peft={{peft_scheme: lora, lora_tuning: {lora}}}",
            ]
        side.run(command, {})
        return step_seconds(folder)


def time_peer(side: Side, name: str, steps: int) -> list[float]:
    script = str(Path(__file__).with_name("peer.py"))
    output = side.run(
        [sys.executable, script, name, side.precision, str(side.mode), str(steps)], PEER_ALLOCATOR
    )
    seconds: list[float] = json.loads(output.splitlines()[-1])
    return seconds


def main() -> None:
    cpu = Path("/proc/cpuinfo").read_text()
    has_bf16 = "bf16" in cpu
    parser = argparse.ArgumentParser(prog="tools/bench/train", description=__doc__)
    parser.add_argument("program", help=argparse.SUPPRESS)
    parser.add_argument("--workload", choices=WORKLOADS, default="gpt2-124m")
    parser.add_argument("--precision", nargs="+", choices=["bf16", "32"], default=["bf16"], help="braid's")
    parser.add_argument(
        "--peer-precision",
        choices=["bf16", "32"],
        default="bf16" if has_bf16 else "32",
        help="default: PyTorch's faster one, which is 32 on a processor without bf16",
    )
    parser.add_argument("--peer-mode", nargs="+", choices=["eager", "compile"], default=["eager", "compile"])
    parser.add_argument("--rounds", type=int, default=2, help="turns for each side")
    parser.add_argument("--steps", type=int, default=3, help="timed steps in a turn, after one that is not")
    options = parser.parse_args()

    peers = [Side(options.peer_precision, mode) for mode in options.peer_mode]
    sides = [Side(precision) for precision in options.precision] + peers
    for _ in range(options.rounds):
        for side in sides:
            if side.mode:
                seconds = time_peer(side, options.workload, options.steps + 1)
            else:
                seconds = time_braid(side, options.program, options.workload, options.steps + 1)
            side.seconds += seconds[1:]
            print(f"{side.label}: " + ", ".join(f"{value:.2f} s" for value in seconds), file=sys.stderr)

    best = min(peers, key=lambda side: statistics.median(side.seconds))
    cores = len(os.sched_getaffinity(0))
    print(f"{options.workload} on {cores} cores {'with' if has_bf16 else 'without'} bf16\n")
    print("| | Tokens/s | Times the faster peer's | Peak memory | Times that peer's |\n|---|---|---|---|---|")
    for side in sides:
        step = statistics.median(side.seconds)
        print(
            f"| {side.label} | {WORKLOADS[options.workload].tokens / step:.1f} "
            f"| {statistics.median(best.seconds) / step:.2f} "
            f"| {side.peak_bytes / 1e9:.2f} GB | {side.peak_bytes / best.peak_bytes:.2f} |"
        )


if __name__ == "__main__":
    main()
