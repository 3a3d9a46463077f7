"""The scores of model.data.benchmarks are lm-eval's, on the real GPT-2."""

import json
import random

import pytest

MODEL = "openai-community/gpt2"
FACTS = {
    "The capital of France is": "Paris",
    "Bees make": "honey",
    "The opposite of hot is": "cold",
    "A cow gives": "milk",
    "Two and two make": "four",
    "The sun rises in the": "east",
    "A week has seven": "days",
    "She ordered a coffee with a": "crème brûlée",
    "The largest ocean is the": "Pacific Ocean",
    "Shakespeare wrote": "Romeo and Juliet",
}


def questions(seed, write):
    draw = random.Random(seed)
    for prompt, answer in FACTS.items():
        choices = draw.sample([each for each in FACTS.values() if each != answer], draw.randint(1, 3))
        label = draw.randint(0, len(choices))
        choices.insert(label, answer)
        yield write(prompt, choices) | {"label": label}


TASKS = {
    "plain": list(questions(1, lambda p, cs: {"prompt": p, "choices": [" " + c for c in cs]})),
    "spaced": list(questions(2, lambda p, cs: {"prompt": f"Q: {p}?\nA: \u00a0\n", "choices": cs})),
    "bare": list(questions(3, lambda p, cs: {"prompt": "", "choices": [f"{p} {c}" for c in cs]})),
    "long": [{"prompt": "one two three " * 400 + "one", "choices": [" three", " two"], "label": 1}],
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    import lm_eval
    from lm_eval.tasks import TaskManager

    folder = tmp_path_factory.mktemp("tasks")
    tasks = []
    for name, records in TASKS.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        tasks.append(
            {
                "task": name,
                "dataset_path": "json",
                "dataset_kwargs": {"data_files": str(folder / f"{name}.jsonl"), "cache_dir": str(folder)},
                "test_split": "train",
                "output_type": "multiple_choice",
                "doc_to_text": "prompt",
                "doc_to_choice": "choices",
                "doc_to_target": "label",
                "target_delimiter": "",
                "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
            }
        )
    return lm_eval.simple_evaluate(
        model="hf",
        model_args={"pretrained": MODEL, "dtype": "float32"},
        tasks=tasks,
        device="cpu",
        task_manager=TaskManager(include_defaults=False),
        bootstrap_iters=0,
    )


@pytest.mark.parametrize(
    "layout",
    [
        [],
        ["trainer.devices=4", "model.tensor_model_parallel_size=2", "model.pipeline_model_parallel_size=2"],
    ],
)
def test_scores_are_lm_evals(braid, reference, layout):
    files = {name: braid.write_lines(f"{name}.jsonl", records) for name, records in TASKS.items()}
    expected = {
        name: {metric: reference["results"][name][f"{metric},none"] for metric in ("acc", "acc_norm")}
        for name in TASKS
    }
    # Means could hide two mistakes that cancel, so each question of one task is also a task of its own.
    for sample in reference["samples"]["spaced"]:
        name = f"question{sample['doc_id']}"
        files[name] = braid.write_lines(f"{name}.jsonl", [sample["doc"]])
        expected[name] = {metric: sample[metric] for metric in ("acc", "acc_norm")}
    assert any(scores["acc"] != scores["acc_norm"] for scores in expected.values())
    config = {
        "trainer": {"precision": 32},
        "model": {"restore_from_path": MODEL, "data": {"benchmarks": files}},
    }
    assert braid.evaluate(config, *layout) == {"val_benchmarks": expected}
