"""What trainer.log_layers_every_n_steps records is what PyTorch finds in the same model."""

import json

import pytest
import torch
from transformers import AttentionInterface, AutoModelForCausalLM
from transformers.integrations.sdpa_attention import sdpa_attention_forward


@pytest.mark.parametrize("window", [None, 7, 280])
def test_norms_and_largest_logits_are_pytorchs(braid, window):
    (braid.folder / "text.txt").write_text("".join(f"{n * n} is the square of {n}\n" for n in range(300)))
    model = {
        "num_layers": 2,
        "hidden_size": 32,
        "num_attention_heads": 4,
        "num_query_groups": 2,
        "encoder_seq_length": 600,
        "global_batch_size": 2,
        "normalization": "rmsnorm",
        "activation": "swiglu",
        "position_embedding_type": "rope",
        "bias": False,
        "init_method_std": 0.2,
        "window_size": window and [window - 1, 0],
        "data": {"data_prefix": "text.txt"},
        "optim": {"lr": 0},
    }
    trainer = {"max_steps": 1, "precision": 32, "log_layers_every_n_steps": 1}
    final, metrics = braid.train("run", {"trainer": trainer, "model": model})
    samples = braid("inspect", "runs/run", "--step", 1, "--json").stdout.splitlines()
    ids = torch.tensor([json.loads(line)["input_ids"] for line in samples])

    places = torch.arange(600)
    distance = places[:, None] - places
    seen = (distance >= 0) & (distance < (window or 600))
    largest = {}

    def watched(module, query, key, value, mask, **options):
        scores = query @ key.repeat_interleave(2, dim=1).mT * options["scaling"]
        largest[module.layer_idx] = scores[..., seen].max().item()
        return sdpa_attention_forward(module, query, key, value, seen[None, None], **options)

    AttentionInterface.register("watched", watched)
    reference = AutoModelForCausalLM.from_pretrained(final, attn_implementation="watched")
    loss = torch.nn.functional.cross_entropy(
        reference(ids[:, :-1]).logits.flatten(0, 1), ids[:, 1:].flatten()
    )
    loss.backward()
    assert metrics[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)

    def norm(tensors):
        return torch.cat([tensor.flatten() for tensor in tensors]).norm().item()

    parts = {str(number): layer for number, layer in enumerate(reference.model.layers)}
    parts |= {"embeddings": reference.model.embed_tokens, "head": reference.model.norm}
    assert set(metrics[0]["layers"]) == set(parts)
    for name, part in parts.items():
        expected = {
            "weight_norm": norm(part.parameters()),
            "grad_norm": norm(p.grad for p in part.parameters()),
        }
        if name.isdigit():
            expected["max_attention_logit"] = largest[int(name)]
        assert metrics[0]["layers"][name] == pytest.approx(expected, rel=1e-4)
