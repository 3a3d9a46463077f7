"""Times the first launch and a resume on a .bin of few documents, and on one of many."""

import json
import os
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from braid_run import parser_for

END_OF_DOCUMENT = 256  # of the byte tokenizer


def write_corpus(prefix: Path, documents: int) -> None:
    """A pair as Megatron writes it, with 16-bit ids and no label of braid's."""
    random = np.random.default_rng(1)
    lengths = random.integers(4, 29, documents, dtype=np.int32)
    ends = np.cumsum(lengths, dtype=np.int64)
    tokens = random.integers(0, 256, ends[-1], dtype=np.uint16)
    tokens[ends - 1] = END_OF_DOCUMENT
    tokens.tofile(prefix.with_suffix(".bin"))
    with prefix.with_suffix(".idx").open("wb") as index:
        index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, documents, documents + 1))
        for array in (lengths, 2 * (ends - lengths), np.arange(documents + 1, dtype=np.int64)):
            array.tofile(index)


def one_step_command(program: str, work: Path) -> list[str]:
    """Each launch makes one step, and saves."""
    data = {"data_prefix": str(work / "corpus"), "index_mapping_dir": str(work / "cache")}
    model = {"num_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "encoder_seq_length": 64}
    limits = {"max_steps": 1000, "max_time": 0, "limit_val_batches": 1}
    config = {
        "trainer": {"accelerator": "cpu", "precision": 32, "threads": 1} | limits,
        "exp_manager": {"explicit_log_dir": str(work / "run")},
        "model": model | {"global_batch_size": 16, "data": data},
    }
    (work / "run.yaml").write_text(json.dumps(config))
    return [program, "train", str(work / "run.yaml")]


def launch(command: list[str]) -> tuple[float, float]:
    """The seconds on the clock, and those of all cores."""
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert process.stdout is not None
    output = process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]
    assert "stopped after step" in output, output
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = parser_for("launch", __doc__)
    parser.add_argument("--documents", nargs="+", type=int, default=[200_000, 20_000_000])
    parser.add_argument("--resumes", type=int, default=9, help="the median of this many is shown")
    options = parser.parse_args()
    for documents in options.documents:
        with tempfile.TemporaryDirectory() as folder:
            write_corpus(Path(folder, "corpus"), documents)
            command = one_step_command(options.program, Path(folder))
            first = launch(command)
            resumes = [launch(command) for _ in range(options.resumes)]
        seconds, cpu = (statistics.median(times) for times in zip(*resumes, strict=True))
        print(
            f"{documents:,} documents: the first launch takes {first[0]:.3f} s ({first[1]:.3f} CPU s), "
            f"and a resume {seconds:.3f} s ({cpu:.3f} CPU s)",
            flush=True,
        )


if __name__ == "__main__":
    main()
