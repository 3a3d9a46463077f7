"""Checks that `braid generate` on a GPU gives the same text where it must.

Usage, in a folder with small.yaml and text.txt: compare_texts.py cpu|batch|exact BRAID_COMMAND...
"""

import json
import subprocess
import sys
from pathlib import Path

# Large initial weights make the text sensitive, so that a wrong key or a changed rounding shows in it.
MODEL = (
    "model={normalization: rmsnorm, activation: swiglu, position_embedding_type: rope, num_query_groups: 2, "
    "bias: false, max_position_embeddings: 1024, init_method_std: 0.1}"
)
GREEDY = ["--temperature", "0"]
SAMPLED = ["--temperature", "1.5", "--top-k", "50", "--top-p", "0.9", "--repetition-penalty", "1.2"]
LAYOUT = ["trainer.devices=4", "model.tensor_model_parallel_size=2", "model.pipeline_model_parallel_size=2"]
# For each check: the options that give the expected text, and those of the runs that must repeat it.
CHECKS = {
    "cpu": (["trainer.precision=32", "--cpu"], [["trainer.precision=32"], ["trainer.precision=32", *LAYOUT]]),
    "batch": (
        ["trainer.precision=bf16", "--batch-size", "1"],
        [["trainer.precision=bf16", "--batch-size", size] for size in ("3", "32")],
    ),
    "exact": (
        ["trainer.precision=bf16", "trainer.exact=true"],
        [["trainer.precision=bf16", "trainer.exact=true", *LAYOUT]],
    ),
}


def write_questions() -> None:
    """Some prompts share their first pages, and two are longer than a pass."""
    text = Path("text.txt").read_text(encoding="ascii", errors="ignore")
    prompts = [text[: 20 + 37 * i] for i in range(4)] + [text[1000 * i :][: 1 + 5 * i] for i in range(1, 11)]
    prompts += [text[20000:20600], text[30000:30513]]
    Path("questions.jsonl").write_text("".join(json.dumps({"text": prompt}) + "\n" for prompt in prompts))


def answers(braid: list[str], options: list[str]) -> list[str]:
    command = [
        *braid,
        "generate",
        "runs/talker/final",
        "--input",
        "questions.jsonl",
        "--max-new-tokens",
        "24",
    ]
    done = subprocess.run([*command, *options], stdout=subprocess.PIPE, check=True)
    return [json.loads(line)["prediction"] for line in done.stdout.splitlines()]


def main() -> None:
    name, *braid = sys.argv[1:]
    if not Path("runs/talker/final").exists():
        on_cpu = ["trainer.accelerator=cpu", "trainer.precision=32", "trainer.max_steps=1"]
        subprocess.run([*braid, "train", "small.yaml", "name=talker", MODEL, *on_cpu], check=True)
    write_questions()
    first, others = CHECKS[name]
    has_failed = False
    for sampling in (GREEDY, SAMPLED):
        expected = answers(braid, first + sampling)
        for options in others:
            pairs = list(zip(expected, answers(braid, options + sampling), strict=True))
            wrong = [pair for pair in pairs if pair[0] != pair[1]]
            print(
                f"{' '.join(options + sampling)}: {len(wrong)} of {len(pairs)} differ", *wrong[:1], flush=True
            )
            has_failed |= bool(wrong)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
