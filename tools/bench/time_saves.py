"""Measures what a checkpoint costs training: the wait for it, and how much slower the next step runs."""

import argparse
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

from braid_run import step_seconds, training_command
from workloads import WORKLOADS

INTERVAL = 3


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench/save", description=__doc__)
    parser.add_argument("program", help=argparse.SUPPRESS)
    parser.add_argument(
        "--workload",
        choices=[name for name, shape in WORKLOADS.items() if not shape.lora_rank],
        default="gpt2-124m",
    )
    parser.add_argument("--saves", type=int, default=2, help="those that are timed")
    parser.add_argument("--async-save", nargs="+", choices=["true", "false"], default=["true", "false"])
    options = parser.parse_args()

    print("| `async_save` | A step | The wait | Added to the next step | Both, in steps |")
    print("|---|---|---|---|---|")
    for background in options.async_save:
        with tempfile.TemporaryDirectory() as temporary:
            steps = INTERVAL * options.saves + 1
            command = training_command(
                options.program, WORKLOADS[options.workload], Path(temporary), "bf16", steps
            )
            settings = f"{{every_n_train_steps: {INTERVAL}, save_top_k: 0, async_save: {background}}}"
            command.append(f"exp_manager.checkpoint_callback_params={settings}")
            output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            seconds = step_seconds(Path(temporary))
        wait = statistics.mean(map(float, re.findall(r"training waited (\S+) s", output)[: options.saves]))
        step = statistics.median(value for index, value in enumerate(seconds) if index % INTERVAL != 0)
        added = statistics.mean(seconds[INTERVAL::INTERVAL]) - step
        print(f"| {background} | {step:.2f} s | {wait:.2f} s | {added:.2f} s | {(wait + added) / step:.2f} |")


if __name__ == "__main__":
    main()
