"""Router losses against their formulas, and mixtures and their files against transformers and peft."""

import json

import pytest
import torch
from agreement import FIVE_AXES, ONE_RAW_STEP, THREE_AXES, assert_gradients_agree, load
from safetensors.torch import load_file, save_file
from test_peft import load_adapter, peft_loss, tuning_config
from tiny_models import MIXTURES, VOCABULARY, config_for, mean_loss, packed, ragged_examples, tiny_model
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

BALANCE, Z = 0.7, 0.2
LAYOUTS = {
    "one rank": [],
    "five axes, recomputed": [*FIVE_AXES, "model.activations_checkpoint_granularity=full"],
    "exact": [*FIVE_AXES, "trainer.exact=true"],
}


def router_losses(model, examples):
    """Each layer's two losses, and the tokens that each expert takes."""
    balance, z, copies, scored_in_all = 0, 0, 0, 0
    routed = []  # each router's logits, weights and chosen experts
    for name, module in model.named_modules():
        if name.endswith(".gate"):
            module.register_forward_hook(lambda _module, _inputs, outputs: routed.append(outputs))
    for example in examples:
        scored = sum(label != -100 for label in example["labels"][1:])
        if not scored:
            continue
        # braid does not feed an example's last token, which predicts nothing.
        ids = torch.tensor([example["input_ids"][:-1]])
        routed.clear()
        model(ids)
        logits, _, taken = (torch.stack(parts) for parts in zip(*routed, strict=True))
        _, tokens, experts = logits.shape
        chosen = model.config.num_experts_per_tok
        counts = torch.nn.functional.one_hot(logits.topk(chosen).indices, experts).sum((1, 2))
        scores = logits.sigmoid() if hasattr(model.config, "n_group") else logits.softmax(-1)
        shares = (scores / scores.sum(-1, keepdim=True)).sum(1)
        balance += scored * experts / (chosen * tokens**2) * (counts * shares).sum(-1)
        z += scored * logits.logsumexp(-1).square().mean(-1)
        copies += torch.nn.functional.one_hot(taken, experts).sum((1, 2))
        scored_in_all += scored
    return balance / scored_in_all, z / scored_in_all, copies.double()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("family", "packing"), [("mixtral", list), ("mixtral", packed), ("glm4_moe", packed)]
)
def test_balance_and_z_losses_follow_their_formulas(braid, layout, family, packing):
    model = tiny_model(family)
    model.save_pretrained(braid.folder / "base")
    examples = ragged_examples()
    config = config_for(braid, "base", packing(examples))
    config["model"] |= {"moe_aux_loss_coeff": BALANCE, "moe_z_loss_coeff": Z}
    final, metrics = braid.train("run", config, *ONE_RAW_STEP, *LAYOUTS[layout])

    loss = mean_loss(model, examples)
    balance, z, copies = router_losses(model, examples)
    (loss + BALANCE * balance.sum() + Z * z.sum()).backward()
    assert_gradients_agree(model, load(final))
    loads = copies / copies.mean(-1, keepdim=True)
    expected = {
        "loss": loss,
        "balance_loss": balance.mean(),
        "router_z_loss": z.mean(),
        "least_expert_load": loads.min(),
        "most_expert_load": loads.max(),
    }
    for name, value in expected.items():
        assert metrics[0][name] == pytest.approx(value.item(), abs=1e-5), name


@pytest.mark.parametrize(
    ("model_type", "keys"),
    [
        ("mixtral", {}),
        ("qwen3_moe", {"qk_layernorm": True, "moe_layer_freq": 2, "moe_router_pre_softmax": True}),
    ],
)
def test_transformers_computes_a_mixture_from_keys(braid, model_type, keys):
    examples = ragged_examples()
    config = config_for(braid, None, examples)
    config["model"] |= keys | {
        "num_layers": 3,
        "hidden_size": 32,
        "num_attention_heads": 4,
        "override_vocab_size": max(VOCABULARY, 300),
        "encoder_seq_length": 160,
        "normalization": "rmsnorm",
        "activation": "swiglu",
        "position_embedding_type": "rope",
        "bias": False,
        "num_moe_experts": 5,
        "moe_ffn_hidden_size": 20,
        "init_method_std": 0.2,
    }
    final, metrics = braid.train("run", config, "trainer.max_steps=2", *THREE_AXES)
    model = load(final)
    assert model.config.model_type == model_type
    assert mean_loss(model, examples).item() == pytest.approx(metrics[-1]["val_loss"], abs=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rate", [0, 0.001])
def test_a_restored_bias_moves_against_the_global_batchs_counts_only_if_asked_to(braid, layout, rate):
    model = tiny_model("deepseek_v3")
    model.save_pretrained(braid.folder / "base")
    examples = ragged_examples()
    keys = ["model.moe_router_enable_expert_bias=true"] if rate else []
    final, _ = braid.train("run", config_for(braid, "base", examples), *ONE_RAW_STEP, *LAYOUTS[layout], *keys)
    copies = router_losses(model, examples)[2]
    before, after = (
        torch.stack([bias for name, bias in one.named_buffers() if name.endswith("correction_bias")])
        for one in (model, load(final))
    )
    assert torch.equal(after, before + rate * (copies.mean(-1, keepdim=True) - copies).sign().float())


def biases_in(folder):
    tensors = load_file(folder / "model.safetensors")
    return torch.stack([tensors[name] for name in sorted(tensors) if name.endswith("correction_bias")])


def test_a_resumed_run_may_start_and_stop_moving_the_bias(braid):
    tiny_model("deepseek_v3").save_pretrained(braid.folder / "base")
    config = config_for(braid, "base", ragged_examples())
    before = biases_in(braid.folder / "base")
    for steps, rate in enumerate([0, 0.25, 0], start=1):
        keys = f"trainer.max_steps={steps}", f"model.moe_router_bias_update_rate={rate}"
        after = biases_in(braid.train("run", config, *keys)[0])
        assert (after - before).abs().max().item() == pytest.approx(rate)
        before = after


@pytest.mark.parametrize("keys", [[], ["model.moe_router_enable_expert_bias=true"]])
def test_selective_tuning_leaves_the_bias_with_the_base(braid, keys):
    tiny_model("deepseek_v3").save_pretrained(braid.folder / "base")
    examples = ragged_examples()
    config = tuning_config(
        braid, examples, peft_scheme="selective", selective_tuning={"tunable_base_param_names": ["mlp"]}
    )
    for steps in (1, 2):
        final, metrics = braid.train("run", config, f"trainer.max_steps={steps}", *keys)
    braid("export", final, "--merge", "--out", "merged")
    assert torch.equal(biases_in(braid.folder / "merged"), biases_in(braid.folder / "base"))
    loss = mean_loss(load(braid.folder / "merged"), examples)
    assert loss.item() == pytest.approx(metrics[-1]["val_loss"], abs=1e-5)
    with pytest.raises(AssertionError, match="matches no parameter"):
        braid.train(
            "other", config, "model.peft.selective_tuning.tunable_base_param_names=[e_score_correction_bias]"
        )


def test_null_is_false_in_a_config_and_no_layer_is_taken_for_a_prediction_layer(braid):
    model = tiny_model("deepseek_v3", norm_topk_prob=None, num_nextn_predict_layers=0)
    model.save_pretrained(braid.folder / "base")
    examples = ragged_examples()
    config = config_for(braid, "base", examples)
    assert braid.evaluate(config)["val_loss"] == pytest.approx(mean_loss(model, examples).item(), abs=1e-5)
    model.config.num_hidden_layers -= 1
    model.config.save_pretrained(braid.folder / "base")
    with pytest.raises(AssertionError, match=r"layers\.2.* is unknown"):
        braid.evaluate(config)


LORAS = [(family, {"target_modules": ["all"]}) for family in MIXTURES] + [
    ("mixtral", {"target_modules": ["routed_experts", "gate"], "adapter_dropout": 0.1}),
    ("qwen2_moe", {"target_modules": ["mlp"], "variant": "canonical"}),
    ("glm4_moe", {"target_modules": ["up_proj", "shared_experts"]}),
    ("gpt_oss", {"target_modules": ["mlp_fc2"], "layer_selection": [2]}),
]


@pytest.mark.parametrize(("family", "keys"), LORAS)
def test_peft_computes_a_lora_that_braid_trained_and_transformers_its_merge(braid, family, keys):
    tiny_model(family).save_pretrained(braid.folder / "base")
    examples = ragged_examples()
    config = tuning_config(braid, examples, peft_scheme="lora", lora_tuning=keys | {"adapter_dim": 3})
    final, metrics = braid.train("run", config, "trainer.max_steps=2", "model.optim.lr=0.03", *FIVE_AXES)
    tuned = load_adapter(braid.folder / "base", final)
    assert any("experts.lora_B" in name and weight.any() for name, weight in tuned.named_parameters())
    braid("export", final, "--merge", "--out", "merged")
    for loss in (peft_loss(tuned, examples), mean_loss(load(braid.folder / "merged"), examples)):
        assert loss.item() == pytest.approx(metrics[-1]["val_loss"], abs=1e-5)


def test_experts_may_be_stacked_as_they_are_in_memory(braid):
    model = tiny_model("qwen3_5_moe")
    model.save_pretrained(braid.folder / "base", save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_file(braid.folder / "base/model.safetensors")
    braid("export", "base", "--out", "out")
    torch.testing.assert_close(load(braid.folder / "out").state_dict(), model.state_dict(), atol=0, rtol=0)


def assert_widened(braid, model, stored, widened, quantization):
    """`stored` replaces some of the model's saved tensors by codes and scales, which stand for `widened`."""
    base = braid.folder / "base"
    plain = load_file(base / "model.safetensors")
    save_file(
        {name: tensor for name, tensor in plain.items() if name not in widened} | stored,
        base / "model.safetensors",
    )
    (base / "config.json").write_text(
        json.dumps(model.config.to_dict() | {"quantization_config": quantization})
    )
    braid("export", "base", "--out", "out", "--dtype", "fp32")
    exported = load_file(braid.folder / "out/model.safetensors")
    assert exported.keys() == (plain | widened).keys()
    for name, tensor in (plain | widened).items():
        assert torch.equal(exported[name], tensor.to(exported[name].dtype)), name
    assert "quantization_config" not in (braid.folder / "out/config.json").read_text()
    examples = ragged_examples()
    losses = [
        braid.evaluate(config_for(braid, name, examples), *FIVE_AXES)["val_loss"] for name in ("base", "out")
    ]
    assert losses[0] == losses[1]


def test_fp8_in_blocks_is_widened_and_so_is_a_later_layer(braid):
    model = tiny_model("deepseek_v3", num_nextn_predict_layers=1)
    model.save_pretrained(braid.folder / "base")
    plain = load_file(braid.folder / "base/model.safetensors") | {
        "model.layers.3.eh_proj.weight": torch.zeros(32, 64)
    }
    stored, widened = {}, {}
    for name, (rows, columns) in ((name, tensor.shape) for name, tensor in plain.items() if "_proj" in name):
        codes = torch.randint(256, (rows, columns), dtype=torch.uint8)
        codes[codes % 128 == 127] = 0  # those are NaN
        scales = 1e-3 * torch.rand(-(-rows // 7), -(-columns // 12))
        stored |= {name: codes.view(torch.float8_e4m3fn), name + "_scale_inv": scales}
        widened[name] = (
            stored[name].float() * scales.repeat_interleave(7, 0).repeat_interleave(12, 1)[:rows, :columns]
        )
    assert_widened(braid, model, stored, widened, {"quant_method": "fp8", "weight_block_size": [7, 12]})


def test_mxfp4_is_widened_as_transformers_does_it(braid):
    model = tiny_model("gpt_oss", intermediate_size=64)
    model.save_pretrained(braid.folder / "base")
    stored, widened = {}, {}
    for name, weight in model.named_parameters():
        if weight.dim() == 3:
            experts, inputs, outputs = weight.shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(119, 124, blocks.shape[:-1], dtype=torch.uint8)
            stored |= {name + "_blocks": blocks, name + "_scales": scales}
            widened[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    assert_widened(braid, model, stored, widened, {"quant_method": "mxfp4"})
