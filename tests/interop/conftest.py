"""Runs the built braid program, for comparisons with PyTorch and transformers."""

import json
import os
import subprocess
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parents[2] / "build/braid"


class Braid:
    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments):
        environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
        result = subprocess.run(
            [PROGRAM, *map(str, arguments)], cwd=self.folder, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result

    def train(self, name, config, *overrides):
        """Returns the final/ folder and the lines of metrics.jsonl from the first step on."""
        (self.folder / f"{name}.yaml").write_text(json.dumps(config))
        self("train", f"{name}.yaml", "model.data.index_mapping_dir=cache", *overrides)
        run = self.folder / "runs" / name
        lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        return run / "final", [line for line in lines if line["step"] > 0]

    def evaluate(self, config, *overrides):
        (self.folder / "eval.yaml").write_text(json.dumps(config))
        return json.loads(self("eval", "eval.yaml", *overrides).stdout.splitlines()[-1])

    def write_lines(self, name, records):
        (self.folder / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return name


@pytest.fixture
def braid(tmp_path):
    return Braid(tmp_path)
