"""Tokenizes the same JSONL with `braid preprocess` and with the tokenizers library, in turns.

braid's time is the whole command's. The library's is encode_batch_fast alone, on texts in memory.
"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from braid_run import parser_for, write_lines
from tokenizers import Tokenizer

LINES_PER_DOCUMENT = 100
DOCUMENTS_PER_BATCH = 1000


def main() -> None:
    parser = parser_for("preprocess", __doc__)
    parser.add_argument("text", type=Path, help="a text file, which is cut into documents and repeated")
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a hub name")
    parser.add_argument("--megabytes", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    lines = options.text.read_text().splitlines(keepends=True)
    texts = [
        "".join(lines[first : first + LINES_PER_DOCUMENT])
        for first in range(0, len(lines), LINES_PER_DOCUMENT)
    ]
    texts *= max(1, round(options.megabytes * 1e6 / options.text.stat().st_size))
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    tokenizer = Tokenizer.from_pretrained(options.tokenizer)
    ours: list[float] = []
    theirs: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        write_lines(Path(folder, "in.jsonl"), ({"text": text} for text in texts))
        command = [options.program, "preprocess", "--input", "in.jsonl", "--tokenizer", options.tokenizer]
        for _ in range(options.rounds):
            start = time.perf_counter()
            subprocess.run(
                [*command, "--output-prefix", "out", "--overwrite"],
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )
            middle = time.perf_counter()
            for first in range(0, len(texts), DOCUMENTS_PER_BATCH):
                tokenizer.encode_batch_fast(texts[first : first + DOCUMENTS_PER_BATCH])
            ours.append(megabytes / (middle - start))
            theirs.append(megabytes / (time.perf_counter() - middle))

    braid, library = statistics.median(ours), statistics.median(theirs)
    print(f"MB/s on {megabytes:.0f} MB: braid {braid:.1f}, tokenizers {library:.1f}")
    print(f"ratio: {braid / library:.2f}")


if __name__ == "__main__":
    main()
