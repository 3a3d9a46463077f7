"""Whole modules, biases, token rows and new tokens beside an adapter, against peft and transformers."""

import json

import pytest
import torch
from agreement import ONE_RAW_STEP, THREE_AXES, assert_gradients_agree, load
from peft import IA3Config, LoraConfig, PeftModel, get_peft_model
from test_models import SMOLLM
from test_peft import CAUSAL, assert_adapter_trains_as_in_peft, load_adapter, peft_loss, tuning_config
from tiny_models import VOCABULARY, ragged_examples, tiny_model
from transformers import AutoTokenizer


def lora(**settings):
    return LoraConfig(**{"r": 3, "lora_alpha": 5, "target_modules": "all-linear"} | CAUSAL | settings)


PARTS = {
    "modules": ("gpt2", lambda: lora(modules_to_save=["wte", "lm_head", "h.1.attn", "ln_f"])),
    "tied modules": ("gpt2", lambda: lora(modules_to_save=["lm_head"], ensure_weight_tying=True)),
    "tied tables": ("gemma2", lambda: lora(modules_to_save=["lm_head"], ensure_weight_tying=True)),
    "a fused part": ("qwen2", lambda: lora(modules_to_save=["k_proj", "lm_head"], target_modules=["q_proj"])),
    "ia3 with modules": ("llama", lambda: IA3Config(modules_to_save=["lm_head", "o_proj"], **CAUSAL)),
    "all biases": ("gpt2", lambda: lora(bias="all", use_dora=True, target_modules=["c_proj"])),
    "lora's biases": ("qwen2", lambda: lora(bias="lora_only", target_modules=["q_proj", "v_proj"])),
    "tied tokens": ("gemma2", lambda: lora(trainable_token_indices=[90, 3, 47, 48, 49])),
    "two tables": (
        "llama",
        lambda: lora(trainable_token_indices={"embed_tokens": [5, 60], "lm_head": [7, 88]}),
    ),
    "embedding": ("gemma2", lambda: lora(target_modules=["embed_tokens", "lm_head", "up_proj"])),
}


@pytest.mark.parametrize("layout", [[], [*THREE_AXES, "model.fsdp=true"]], ids=["one rank", "three axes"])
@pytest.mark.parametrize("parts", PARTS)
def test_loss_and_gradients_equal_pefts(braid, parts, layout):
    family, settings = PARTS[parts]
    assert_adapter_trains_as_in_peft(braid, family, settings(), layout)


@pytest.mark.parametrize("size", [VOCABULARY + 2, VOCABULARY - 2])
@pytest.mark.parametrize(
    "settings", [{}, {"trainable_token_indices": [94]}, {"modules_to_save": ["embed_tokens"]}]
)
def test_an_adapter_of_a_resized_model_brings_its_tables(braid, size, settings):
    def resized():
        model = load(braid.folder / "base")
        model.resize_token_embeddings(size, mean_resizing=False)
        return model

    tiny_model("llama", tie_word_embeddings=size > VOCABULARY).save_pretrained(braid.folder / "base")
    model = get_peft_model(resized(), lora(**settings))
    model.save_pretrained(braid.folder / "adapter")
    ids = [*range(size - 9, size), 4]
    examples = [{"input_ids": ids, "labels": ids}]
    final, metrics = braid.train(
        "run", tuning_config(braid, examples, restore_from_path="adapter"), *ONE_RAW_STEP
    )
    loss = peft_loss(model, examples)
    loss.backward()
    assert metrics[0]["loss"] == pytest.approx(loss.item(), abs=1e-5)
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    stepped = PeftModel.from_pretrained(resized(), final)
    assert_gradients_agree(model, stepped, skipped=frozen.__contains__)
    kept = [token for token in range(size) if token not in settings.get("trainable_token_indices", [])]
    assert torch.equal(
        stepped.get_output_embeddings().weight[kept], model.get_output_embeddings().weight[kept]
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"modules_to_save": ["lm_head", "k_proj"]},
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
        {"lora_tuning": {"bias": "all", "target_modules": ["q_proj", "embed_tokens"]}},
    ],
)
def test_peft_computes_what_braid_trained_and_merged(braid, settings):
    tiny_model("qwen2", tie_word_embeddings=True).save_pretrained(braid.folder / "base")
    examples = ragged_examples()
    config = tuning_config(braid, examples, peft_scheme="lora", **settings)
    final, metrics = braid.train("run", config, "trainer.max_steps=4", "model.optim.lr=0.01", *THREE_AXES)
    model = load_adapter(braid.folder / "base", final)
    assert peft_loss(model, examples).item() == pytest.approx(metrics[-1]["val_loss"], abs=1e-5)
    braid("export", final, "--merge", "--out", "merged")
    ids = torch.tensor([examples[0]["input_ids"]])
    torch.testing.assert_close(
        load(braid.folder / "merged")(ids).logits, model(ids).logits, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("is_tied", "spare_rows"), [(True, 0), (False, 0), (False, 64)])
def test_new_tokens_reach_peft_and_transformers_with_the_same_predictions(braid, is_tied, spare_rows):
    old = AutoTokenizer.from_pretrained(SMOLLM)
    old.save_pretrained(braid.folder / "base")
    base = tiny_model("llama3", vocab_size=len(old) + spare_rows, tie_word_embeddings=is_tied)
    base.save_pretrained(braid.folder / "base")
    chats = [
        [
            {"role": "user", "content": f"<|ask|>Where is boat {n}?"},
            {"role": "assistant", "content": f"<|place|> pier {n}"},
        ]
        for n in (1, 22, 333)
    ]
    config = tuning_config(braid, [{"messages": chat} for chat in chats], peft_scheme="lora")
    config["model"]["tokenizer"] = {"added_tokens": ["<|ask|>", "<|place|>"]}
    final, metrics = braid.train("run", config, "trainer.max_steps=4", "model.optim.lr=0.03")
    examples = [json.loads(line) for line in braid("inspect", "run.yaml", "--json").stdout.splitlines()]

    tokenizer = AutoTokenizer.from_pretrained(final)
    assert tokenizer.apply_chat_template(chats[0])["input_ids"] == examples[0]["input_ids"]
    assert {len(old), len(old) + 1} < set(examples[0]["input_ids"])
    base.resize_token_embeddings(max(len(tokenizer), base.config.vocab_size))
    model = PeftModel.from_pretrained(base, final)
    assert peft_loss(model, examples).item() == pytest.approx(metrics[-1]["val_loss"], abs=1e-5)

    braid("export", final, "--merge", "--out", "merged")
    merged = load(braid.folder / "merged")
    options = ["--input", "examples.jsonl", "--max-new-tokens", 6, "--keep-special-tokens"]
    for chat, line in zip(chats, braid("generate", final, *options).stdout.splitlines(), strict=True):
        prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True, return_tensors="pt")
        ids = merged.generate(**prompt, max_new_tokens=6, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        assert json.loads(line)["prediction"] == tokenizer.decode(ids).removesuffix("<|im_end|>")
