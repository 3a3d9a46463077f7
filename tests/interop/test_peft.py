"""Adapters and prompts that peft wrote go in and train as they do there, and peft loads what braid writes."""

import json
import warnings
from types import SimpleNamespace

import pytest
import torch
from agreement import ONE_RAW_STEP, THREE_AXES, assert_gradients_agree, load
from peft import (
    IA3Config,
    LoraConfig,
    PeftModel,
    PromptEncoderConfig,
    PromptTuningConfig,
    get_peft_model,
    get_peft_model_state_dict,
)
from safetensors.torch import load_file
from tiny_models import config_for, mean_loss, ragged_examples, tiny_model
from transformers import AutoModelForCausalLM, AutoTokenizer

GPT2 = "openai-community/gpt2"
FAMILIES = pytest.mark.parametrize("family", ["gpt2", "llama"])
LAYOUTS = pytest.mark.parametrize(
    "layout", [[], THREE_AXES, [*THREE_AXES, "trainer.exact=true"]], ids=["one rank", "three axes", "exact"]
)
CAUSAL = {"task_type": "CAUSAL_LM"}
PEFT_METHODS = {
    "lora": lambda: LoraConfig(r=3, lora_alpha=5, target_modules="all-linear", **CAUSAL),
    "dora": lambda: LoraConfig(r=3, lora_alpha=5, target_modules="all-linear", use_dora=True, **CAUSAL),
    "patterns": lambda: LoraConfig(
        r=4,
        use_rslora=True,
        target_modules=["c_attn", "c_proj", "q_proj", "v_proj", "up_proj"],
        layers_to_transform=[1, 2],
        exclude_modules=r".*\.2\.mlp\..*",
        rank_pattern={r"1\.\w+\.(c_attn|v_proj)": 7},
        alpha_pattern={"c_proj": 3, "up_proj": 3},
        **CAUSAL,
    ),
    "output layer": lambda: LoraConfig(
        r=2, target_modules=r"lm_head|.*\.0\.mlp\.\w+_proj", use_dora=True, **CAUSAL
    ),
    "ia3": lambda: IA3Config(**CAUSAL),
    "ia3 elsewhere": lambda: IA3Config(
        target_modules=["c_fc", "c_proj", "o_proj", "gate_proj", "down_proj"],
        feedforward_modules=["c_fc", "o_proj"],
        **CAUSAL,
    ),
    "prompt": lambda: PromptTuningConfig(num_virtual_tokens=5, **CAUSAL),
}
LORA = {"adapter_dim": 3, "alpha": 5, "target_modules": ["all"]}
BRAID_METHODS = {
    "lora": ("lora", {"lora_tuning": LORA}),
    "nemo": ("lora", {"lora_tuning": LORA | {"variant": "nemo", "layer_selection": [1, 3]}}),
    "canonical": ("lora", {"lora_tuning": LORA | {"variant": "canonical", "use_rslora": True}}),
    "dora": ("lora", {"lora_tuning": LORA | {"use_dora": True, "target_modules": ["attention", "lm_head"]}}),
    "ia3": ("ia3", {}),
    "prompt": ("prompt", {}),
    "ptuning": ("ptuning", {"p_tuning": {"encoder_type": "lstm", "bottleneck_dim": 8, "embedding_dim": 8}}),
}


def random_adapter(braid, family, config):
    tiny_model(family).save_pretrained(braid.folder / "base")
    model = get_peft_model(load(braid.folder / "base"), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(braid.folder / "adapter")
    return model


def load_adapter(base, folder):
    """With every key of the file used, and none missing."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = PeftModel.from_pretrained(load(base), folder)
    assert not [
        w.message for w in caught if any(word in str(w.message) for word in ("missing", "Unexpected"))
    ]
    stored = load_file(folder / "adapter_model.safetensors")
    held = get_peft_model_state_dict(model, save_embedding_layers=False)
    assert stored.keys() == held.keys()
    assert all(torch.equal(stored[key], held[key]) for key in stored)
    return model


def peft_loss(model, examples):
    """By peft's own rule, in which a prompt's last token predicts the first label."""
    first = 0 if model.active_peft_config.is_prompt_learning else 1
    total, count = 0, 0
    for example in examples:
        if scored := sum(label != -100 for label in example["labels"][first:]):
            total += scored * model(**{name: torch.tensor([ids]) for name, ids in example.items()}).loss
            count += scored
    return total / count


def tuning_config(braid, examples, **peft):
    config = config_for(braid, "base", examples)
    config["model"]["peft"] = peft
    return config


def assert_adapter_trains_as_in_peft(braid, family, settings, layout):
    model = random_adapter(braid, family, settings)
    examples = ragged_examples()
    config = tuning_config(braid, examples, restore_from_path="adapter")
    final, metrics = braid.train("run", config, *ONE_RAW_STEP, *layout)
    loss = peft_loss(model, examples)
    loss.backward()
    assert metrics[0]["loss"] == pytest.approx(loss.item(), abs=1e-5)
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    assert_gradients_agree(model, load_adapter(braid.folder / "base", final), skipped=frozen.__contains__)


@LAYOUTS
@FAMILIES
@pytest.mark.parametrize("method", PEFT_METHODS)
def test_loss_and_adapter_gradients_equal_pefts(braid, method, family, layout):
    assert_adapter_trains_as_in_peft(braid, family, PEFT_METHODS[method](), layout)


@FAMILIES
@pytest.mark.parametrize("method", BRAID_METHODS)
def test_peft_computes_what_braid_trained_and_merged(braid, method, family):
    base = tiny_model(family)
    base.save_pretrained(braid.folder / "base")
    examples = ragged_examples()
    scheme, settings = BRAID_METHODS[method]
    config = tuning_config(braid, examples, peft_scheme=scheme, **settings)
    final, metrics = braid.train("run", config, "trainer.max_steps=4", "model.optim.lr=0.03", *THREE_AXES)
    model = load_adapter(braid.folder / "base", final)
    assert peft_loss(model, examples).item() == pytest.approx(metrics[-1]["val_loss"], abs=1e-5)

    ids = torch.tensor([examples[0]["input_ids"]])
    logits = model(input_ids=ids).logits[0, -ids.shape[1] :]
    assert (logits - base(ids).logits[0]).abs().max() > 0.05
    # braid shows a logit through the loss of its token, so this compares the last position's with peft's.
    for token in (0, 48, 96):
        probe = {"input_ids": [*ids[0].tolist(), token], "labels": [-100] * ids.shape[1] + [token]}
        probing = tuning_config(braid, [probe], restore_from_path=str(final))
        wanted = -logits[-1].log_softmax(0)[token].item()
        assert braid.evaluate(probing)["val_loss"] == pytest.approx(wanted, abs=1e-5)
    if scheme in ("lora", "ia3"):
        braid("export", final, "--merge", "--out", "merged")
        torch.testing.assert_close(load(braid.folder / "merged")(ids).logits[0], logits, atol=2e-5, rtol=0)


@FAMILIES
def test_a_p_tuning_encoders_output_continues_as_a_prompt(braid, family):
    model = random_adapter(
        braid, family, PromptEncoderConfig(num_virtual_tokens=4, encoder_hidden_size=9, **CAUSAL)
    )
    examples = ragged_examples()
    result = braid.evaluate(
        tuning_config(braid, examples, peft_scheme="ptuning", restore_from_path="adapter")
    )
    assert result["val_loss"] == pytest.approx(peft_loss(model, examples).item(), abs=1e-5)


@pytest.mark.parametrize("position", ["pre", "post"])
def test_bottleneck_adapters_and_their_gradients_follow_nemos_formula(braid, position):
    model = tiny_model("llama")
    model.save_pretrained(braid.folder / "base")
    examples = ragged_examples()
    settings = {"adapter_dim": 5, "norm_position": position, "row_init_method": "xavier"}
    config = tuning_config(braid, examples, peft_scheme="adapter", adapter_tuning=settings)
    final, metrics = braid.train("run", config, "trainer.max_steps=2", "model.optim.lr=0.03", *THREE_AXES)
    stored = load_file(final / "adapter_model.safetensors")
    config = tuning_config(braid, examples, restore_from_path=str(final))
    stepped = load_file(
        braid.train("step", config, *ONE_RAW_STEP, *THREE_AXES)[0] / "adapter_model.safetensors"
    )

    def adapter(path):
        def weight(name):
            return stored[f"base_model.model.{path}.adapter.{name}"].requires_grad_()

        scale, shift, down, up = map(weight, ["norm.weight", "norm.bias", "down.weight", "up.weight"])
        steps = [
            lambda x: torch.layer_norm(x, (32,), scale, shift),
            lambda x: torch.nn.functional.silu(x @ down.T) @ up.T,
        ]
        first, second = steps if position == "pre" else steps[::-1]
        return lambda module, inputs, output: output + second(first(output))

    for path, module in model.named_modules():
        if path.endswith(("o_proj", "down_proj")):
            module.register_forward_hook(adapter(path))
    loss = mean_loss(model, examples)
    loss.backward()
    assert loss.item() == pytest.approx(metrics[-1]["val_loss"], abs=1e-5)
    before, after = (SimpleNamespace(named_parameters=tensors.items) for tensors in (stored, stepped))
    assert_gradients_agree(before, after)


def test_peft_loads_each_task_of_a_real_model_and_generates_the_same_text(braid):
    templates = {"sea": "{text} It lives in the {answer}", "sum": "Q: {text}\nA: {answer}"}
    records = [
        {"taskname": "sea", "text": "A whale is large.", "answer": "ocean"},
        {"taskname": "sum", "text": "Two and two?", "answer": "four"},
    ]
    tasks = [
        {"taskname": name, "prompt_template": "<|VIRTUAL_PROMPT_0|>" + text, "total_virtual_tokens": 4}
        | {"answer_only_loss": True}
        for name, text in templates.items()
    ]
    files = [braid.write_lines("tasks.jsonl", records)]
    model = {"language_model_path": GPT2, "task_templates": tasks, "new_tasks": list(templates)}
    model |= {"global_batch_size": 2, "data": {"train_ds": files, "validation_ds": files}}
    final, metrics = braid.train(
        "run", {"model": model}, "trainer={precision: 32, max_steps: 2}", *THREE_AXES
    )

    tokenizer = AutoTokenizer.from_pretrained(final)
    losses = []
    for record in records:
        folder = final / "tasks" / record["taskname"]
        base = json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"]
        tuned = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder)
        question = templates[record["taskname"]].format(text=record["text"], answer="").rstrip()
        inputs = tokenizer(question, return_tensors="pt")
        answer = [*tokenizer(" " + record["answer"]).input_ids, tokenizer.eos_token_id]
        ids = inputs.input_ids[0].tolist()
        losses.append(
            peft_loss(tuned, [{"input_ids": ids + answer, "labels": [-100] * len(ids) + answer}]).item()
        )

        theirs = tuned.generate(**inputs, max_new_tokens=8, do_sample=False)[0, len(ids) :]
        task = ["--task", record["taskname"], "--field", "text=" + record["text"]]
        ours = braid("generate", GPT2, "--adapter", final, *task, "--max-new-tokens", 8).stdout
        assert ours == tokenizer.decode(theirs, skip_special_tokens=True)
    assert sum(losses) / 2 == pytest.approx(metrics[-1]["val_loss"], rel=1e-5)
