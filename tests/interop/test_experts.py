"""A router's own losses against their formulas, and new mixtures against transformers."""

import pytest
import torch
from agreement import ONE_RAW_STEP, THREE_AXES, assert_gradients_agree, load
from test_peft import load_adapter, peft_loss, tuning_config
from tiny_models import VOCABULARY, config_for, mean_loss, packed, ragged_examples, tiny_model

BALANCE, Z = 0.7, 0.2
LAYOUTS = {
    "one rank": [],
    "three axes, recomputed": [*THREE_AXES, "model.activations_checkpoint_granularity=full"],
    "exact": [*THREE_AXES, "trainer.exact=true"],
}


def router_losses(model, examples):
    """Each layer's two losses, and the tokens that each expert takes."""
    balance, z, copies, scored_in_all = 0, 0, 0, 0
    for example in examples:
        scored = sum(label != -100 for label in example["labels"][1:])
        if not scored:
            continue
        # braid does not feed an example's last token, which predicts nothing.
        ids = torch.tensor([example["input_ids"][:-1]])
        logits = torch.stack(model(ids, output_router_logits=True).router_logits)
        _, tokens, experts = logits.shape
        chosen = model.config.num_experts_per_tok
        counts = torch.nn.functional.one_hot(logits.topk(chosen).indices, experts).sum((1, 2))
        shares = logits.softmax(-1).sum(1)
        balance += scored * experts / (chosen * tokens**2) * (counts * shares).sum(-1)
        z += scored * logits.logsumexp(-1).square().mean(-1)
        copies += counts
        scored_in_all += scored
    return balance / scored_in_all, z / scored_in_all, copies.double()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("packing", [list, packed])
def test_balance_and_z_losses_follow_their_formulas(braid, layout, packing):
    model = tiny_model("mixtral")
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


@pytest.mark.parametrize("family", ["mixtral", "qwen2_moe", "qwen3_moe", "olmoe", "gemma4 with experts"])
def test_peft_computes_a_lora_that_braid_trained(braid, family):
    tiny_model(family).save_pretrained(braid.folder / "base")
    examples = ragged_examples()
    config = tuning_config(braid, examples, peft_scheme="lora", lora_tuning={"target_modules": ["all"]})
    final, metrics = braid.train("run", config, "trainer.max_steps=2", "model.optim.lr=0.03")
    loss = peft_loss(load_adapter(braid.folder / "base", final), examples)
    assert loss.item() == pytest.approx(metrics[-1]["val_loss"], abs=1e-5)
