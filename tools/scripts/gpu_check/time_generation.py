"""Generates with Llama 1B on a GPU, in bf16, and then with transformers if that is installed.

Usage, in an empty folder: time_generation.py WORKLOAD BRAID_COMMAND...

The lines that begin with "speed: " go into the summary of `run`.
"""

import json
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from gpu_workloads import ASKINGS, Asking
from time_braid import make_base, report_peer


def tokens_per_second(asking: Asking, command: list[str]) -> float:
    """Answers come out as they end, so the clock can start after the first round, which warms up."""
    Path("prompts.jsonl").write_text(
        "".join(json.dumps({"input_ids": ids}) + "\n" for ids in asking.prompts())
    )
    command += ["--input", "prompts.jsonl", "trainer.accelerator=gpu", "trainer.precision=bf16"]
    command += ["--batch-size", str(asking.streams), "--max-new-tokens", str(asking.new_tokens)]
    command += ["--top-p", str(asking.top_p), "--top-k", "0"] if asking.top_p else ["--temperature", "0"]
    command += ["model.peft.quantize_base=true"] if asking.in_nf4 else []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        ends = [(time.perf_counter(), json.loads(line)["finish_reason"]) for line in process.stdout or []]
    if process.returncode != 0:
        sys.exit(f"braid exited with status {process.returncode}")
    whole = sum(
        reason == "length" for _, reason in ends[asking.streams :]
    )  # an answer that stops is left out
    return whole * asking.timed_tokens / (ends[-1][0] - ends[asking.streams - 1][0])


def main() -> None:
    name, *braid = sys.argv[1:]
    asking = ASKINGS[name]
    rate = tokens_per_second(asking, [*braid, "generate", make_base(braid)])
    verb = "reads" if asking.new_tokens == 1 else "generates"
    print(f"speed: braid {verb} {rate:.0f} tokens/s", flush=True)
    if asking.in_nf4:
        return
    if find_spec("transformers") is None:
        print("speed: transformers is not installed, so there is no ratio")
        return
    report_peer(name, "eager", "transformers", rate)


if __name__ == "__main__":
    main()
