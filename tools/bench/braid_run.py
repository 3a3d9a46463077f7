"""A workload as a braid run in a scratch folder."""

import json
import random
import string
from pathlib import Path

from workloads import Workload


def training_command(program: str, workload: Workload, folder: Path, precision: str, steps: int) -> list[str]:
    text = folder / "text.txt"
    text.write_text("".join(random.choices(string.ascii_letters, k=(steps + 1) * workload.tokens)))
    data = {"data_prefix": str(text), "index_mapping_dir": str(folder), "splits_string": "1,0,0"}
    config = {
        "trainer": {"accelerator": "cpu", "precision": precision, "max_steps": steps},
        "exp_manager": {"explicit_log_dir": str(folder / "run")},
        "model": workload.braid_model() | {"data": data},
    }
    (folder / "bench.yaml").write_text(json.dumps(config))
    return [program, "train", str(folder / "bench.yaml")]


def step_seconds(folder: Path) -> list[float]:
    return [json.loads(line)["step_s"] for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
