"""What braid saves means the same in transformers and peft. BRAID_SEED draws other cases."""

import json
import os
import random
import warnings

import pytest
import sentencepiece
import torch
from agreement import load
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from test_families import multimodal_base
from test_peft import CAUSAL, peft_loss, tuning_config
from tiny_models import MIXTURES, config_for, mean_loss, ragged_examples, tiny_model
from tiny_tokenizers import (
    WRITERS,
    byte_level,
    corpus,
    drawn_text,
    sentencepiece_model,
    write_sentencepiece,
    write_tokenizer,
)
from transformers import AutoModelForCausalLM, AutoTokenizer

SEED = int(os.environ.get("BRAID_SEED", "1"))
CASES = int(os.environ.get("BRAID_CASES", "36"))
FAMILIES = ["gpt2", "llama3", "qwen2", "gemma2", "mistral", "gpt_neox", "qwen3_5", "qwen3_moe", "mixtral"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
STEPS = ["trainer.max_steps=3", "model.optim.lr=0.02"]


def examples_of(braid, config_name="run.yaml"):
    return [json.loads(line) for line in braid("inspect", config_name, "--json").stdout.splitlines()]


def load_quietly(final):
    """The adapter on the base that it names, with no complaint about its settings or its tensors."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = AutoPeftModelForCausalLM.from_pretrained(
            final, dtype=torch.float32, attn_implementation="eager"
        )
    assert not [w.message for w in caught if "missing" in str(w.message) or "Unexpected" in str(w.message)]
    return model


def drawn_tokenizer(braid, draw, case):
    """Returns `model.tokenizer`, the tokens that only the base's settings list, and the tokenizer's size."""
    kind = case % (len(WRITERS) + 2)
    if kind < len(WRITERS):
        return {}, *write_tokenizer(WRITERS[kind], braid.folder / "base", draw)
    if kind == len(WRITERS):
        return (
            {"library": "bytes", "special_tokens": draw.choice(["as_listed", "as_in_transformers"])},
            [],
            257,
        )
    size, _ = write_sentencepiece(braid.folder, draw)
    return {"library": "sentencepiece", "model": "tokenizer.model"}, [], size


def drawn_tuning(draw, model, family, adds_tokens):
    """Only what peft can load; the rest is refused, as base_parts_test.cpp shows."""
    scheme = draw.choice(["none", "lora", "lora", "lora", "ia3"] + ["prompt"] * (not adds_tokens))
    if scheme == "ia3" and family in MIXTURES:
        scheme = "lora"
    tuning = {"peft_scheme": scheme}
    if scheme in ("none", "prompt"):
        return tuning
    names = {module: name.split(".")[-1] for name, module in model.named_modules()}
    tables = [names[model.get_input_embeddings()], names[model.get_output_embeddings()]]
    saved = [table for table in tables if draw.random() < 0.3 or (scheme == "ia3" and adds_tokens)]
    if saved:
        tuning["modules_to_save"] = saved
    if scheme == "lora":
        tuning["lora_tuning"] = {"adapter_dim": 2, "use_dora": draw.random() < 0.25}
        tuning["lora_tuning"] |= draw.choice([{}, {}, {"variant": "nemo"}, {"variant": "canonical"}])
        if saved and draw.random() < 0.5:
            tuning["ensure_weight_tying"] = True
        if draw.random() < 0.25:
            tuning["trainable_token_indices"] = [7, 40]
    return tuning


def drawn_context(draw, family):
    choices = ["{rotary_base: 70}", "{seq_len_interpolation_factor: 2}", "{yarn_rotary_scaling_factor: 4}"]
    choices += ["{window_size: [4, 0]}"] * (family == "mistral")
    return draw.choice(choices) if family != "gpt2" and draw.random() < 0.3 else None


@pytest.mark.parametrize("case", range(CASES))
def test_transformers_and_peft_load_the_result_with_braids_ids_and_loss(braid, case):
    draw = random.Random(f"{SEED} {case}")
    family = draw.choice(FAMILIES)
    tokenizer_keys, listed, size = drawn_tokenizer(braid, draw, case)
    sizes = {"vocab_size": size + draw.choice([0, 0, 1, 8]), "max_position_embeddings": 256}
    base = tiny_model(family, tie_word_embeddings=draw.random() < 0.5, **sizes)
    base.save_pretrained(braid.folder / "base")
    added = draw.choice([[], ["<|new|>"], ["<|new|>", "[more]"]])
    tuning = drawn_tuning(draw, base, family, bool(added))
    is_adapter = tuning["peft_scheme"] != "none"
    is_chat = tuning["peft_scheme"] != "prompt" and draw.random() < 0.3

    texts = [drawn_text(draw, [*listed, *added]) for _ in range(4)]
    chats = [
        [{"role": "user", "content": "why"}, {"role": "assistant", "content": text.strip()}] for text in texts
    ]
    records = [{"messages": chat} for chat in chats] if is_chat else [{"text": text} for text in texts]
    config = config_for(braid, "base", records)
    config["model"] |= {"peft": tuning, "tokenizer": tokenizer_keys | {"added_tokens": added}}
    if is_chat:
        config["model"]["data"]["chat_template"] = CHATML
    overrides = []
    if context := drawn_context(draw, family):
        overrides = ["model=" + context]
    print(family, sizes, base.config.tie_word_embeddings, context, json.dumps(config))
    if context and is_adapter:
        with pytest.raises(AssertionError, match="braid export base --context"):
            braid.train("run", config, *overrides)
        braid("export", "base", "--context", context, "--out", "longer")
        config["model"]["restore_from_path"], overrides = "longer", []
    final, metrics = braid.train("run", config, *STEPS, *overrides)
    examples = examples_of(braid)
    trained = metrics[-1]["val_loss"]

    tokenizer = AutoTokenizer.from_pretrained(final)
    for text, chat, example in zip(texts, chats, examples, strict=True):
        if is_chat:
            assert tokenizer.apply_chat_template(chat)["input_ids"] == example["input_ids"], chat
        else:
            whole = tokenizer(text)["input_ids"]
            assert example["input_ids"] == [*whole, tokenizer.eos_token_id] or text.startswith("<s>"), (
                text
            )  # one BOS
    loss = peft_loss(load_quietly(final), examples) if is_adapter else mean_loss(load(final), examples)
    assert loss.item() == pytest.approx(trained, abs=2e-5)

    restored = {"data": config["model"]["data"], "restore_from_path": str(final)}
    if is_adapter:
        restored |= {"restore_from_path": config["model"]["restore_from_path"]}
        restored |= {"peft": {"restore_from_path": str(final)}}
    again = braid.evaluate({"trainer": config["trainer"], "model": restored})
    assert again["val_loss"] == pytest.approx(trained, abs=2e-5)


def write_config(folder, **settings):
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def train_on_texts(braid, texts, **tokenizer):
    config = config_for(braid, "base", [{"text": text} for text in texts])
    config["model"]["tokenizer"] = tokenizer
    final, _ = braid.train("run", config, "trainer.max_steps=1", "model.global_batch_size=2")
    return final, [example["input_ids"][:-1] for example in examples_of(braid)]


def test_a_new_token_follows_those_that_only_the_settings_list(braid):
    tiny_model("llama", vocab_size=340).save_pretrained(braid.folder / "base")
    (braid.folder / "base/tokenizer.json").write_text(byte_level())
    listed = {331 + index: {"content": f"<|{index}|>", "special": True} for index in range(3)}
    write_config(braid.folder / "base", eos_token="<|endoftext|>", added_tokens_decoder=listed)
    final, ids = train_on_texts(braid, ["<|new|><|1|>"], added_tokens=["<|new|>"])
    assert ids == [[334, 332]] == AutoTokenizer.from_pretrained(final)(["<|new|><|1|>"])["input_ids"]


def test_a_unigram_model_keeps_sentencepieces_ids_in_transformers(braid):
    model = sentencepiece_model("unigram", False)
    (braid.folder / "pieces.model").write_bytes(model)
    tiny_model("llama", vocab_size=100).save_pretrained(braid.folder / "base")
    texts = corpus()[:300]
    final, ids = train_on_texts(braid, texts, library="sentencepiece", model="pieces.model")
    assert ids == sentencepiece.SentencePieceProcessor(model_proto=model).encode(texts)
    assert ids == AutoTokenizer.from_pretrained(final)(texts)["input_ids"]


@pytest.mark.parametrize("legacy", [False, True])
def test_a_space_follows_a_token_only_in_legacy_mode(braid, legacy):
    base = braid.folder / "base"
    tiny_model("llama", vocab_size=356).save_pretrained(base)
    (base / "tokenizer.model").write_bytes(sentencepiece_model("bpe", True))
    write_config(base, tokenizer_class="LlamaTokenizer", legacy=legacy, add_bos_token=False)
    texts = ["the<|new|>the", "<|new|> the</s>of"]
    final, ids = train_on_texts(braid, texts, added_tokens=["<|new|>"])
    saved = AutoTokenizer.from_pretrained(final)
    assert ids == saved(texts)["input_ids"]
    assert saved.convert_ids_to_tokens(ids[0][2]).startswith("▁") == legacy
    original = AutoTokenizer.from_pretrained(base)
    original.add_tokens(["<|new|>"], special_tokens=True)
    assert legacy or ids == original(texts)["input_ids"]


@pytest.mark.parametrize(
    "tuning",
    [
        {"peft_scheme": "lora"},
        {"peft_scheme": "ia3"},
        {"peft_scheme": "lora", "lora_tuning": {"target_modules": ["q_proj", "lm_head", "embed_tokens"]}},
    ],
    ids=["lora", "ia3", "adapted tables"],
)
@pytest.mark.parametrize("is_tied", [False, True])
def test_peft_has_the_trained_rows_of_markers_that_were_equal(braid, tuning, is_tied):
    base = tiny_model("llama", vocab_size=333, tie_word_embeddings=is_tied)
    for table in (base.get_input_embeddings(), base.get_output_embeddings()):
        table.weight.data[332] = table.weight.data[331]
    base.save_pretrained(braid.folder / "base")
    (braid.folder / "base/tokenizer.json").write_text(byte_level())
    markers = {
        331: {"content": "<|im_start|>", "special": True},
        332: {"content": "<|im_end|>", "special": True},
    }
    write_config(braid.folder / "base", added_tokens_decoder=markers, chat_template=CHATML)
    chat = [{"role": "user", "content": "who"}, {"role": "assistant", "content": "she"}]
    final, metrics = braid.train("run", tuning_config(braid, [{"messages": chat}], **tuning), *STEPS)
    model, examples = load_quietly(final), examples_of(braid)
    assert peft_loss(model, examples).item() == pytest.approx(metrics[-1]["val_loss"], abs=2e-5)
    logits = model(torch.tensor([examples[0]["input_ids"]])).logits[0, -3]
    assert logits[332] > logits[331] + 0.1


@pytest.mark.parametrize("model_type", ["qwen3_5", "qwen3_5_moe"])
def test_an_adapter_of_a_multimodal_models_causal_lm_goes_in_and_out(braid, model_type):
    multimodal_base(braid, model_type)
    settings = LoraConfig(
        r=2, target_modules=["q_proj", "in_proj_qkv"], modules_to_save=["input_layernorm"], **CAUSAL
    )
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(braid.folder / "base"), settings)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(braid.folder / "adapter")
    examples = ragged_examples()
    final, metrics = braid.train("run", tuning_config(braid, examples, restore_from_path="adapter"), *STEPS)
    first = metrics[0]["loss"]
    assert first == pytest.approx(peft_loss(model, examples).item(), abs=1e-5)
    assert peft_loss(load_quietly(final), examples).item() == pytest.approx(metrics[-1]["val_loss"], abs=1e-5)
