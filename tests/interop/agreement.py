"""Reads raw gradients out of a braid run, and compares them with PyTorch's."""

import torch
from transformers import AutoModelForCausalLM

THREE_AXES = [
    "trainer.devices=8",
    "model.tensor_model_parallel_size=2",
    "model.pipeline_model_parallel_size=2",
    "model.sequence_parallel=true",
    "model.optim.distributed=true",
]

CONTEXT_TOO = [*THREE_AXES, "trainer.devices=16", "model.context_parallel_size=2"]
FIVE_AXES = [*CONTEXT_TOO, "model.expert_model_parallel_size=2"]

# One plain SGD step moves each weight by RATE times its raw gradient. A large rate keeps its digits.
RATE = 4096
ONE_RAW_STEP = [
    "trainer={precision: 32, max_steps: 1, gradient_clip_val: 0, limit_val_batches: 0}",
    f"model.optim={{name: sgd, lr: {RATE}, weight_decay: 0}}",
]


def load(folder):
    """The model in fp32, with every tensor accounted for."""
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def assert_gradients_agree(before, after, skipped=lambda name: False, rival=None):
    """`before` holds PyTorch's gradients, and `after` is the same model after ONE_RAW_STEP.

    `rival` is PyTorch in fp32, beside `before` in fp64. Where it misses the tolerance, braid must be closer.
    """
    stepped = dict(after.named_parameters())
    compared = {name: weight for name, weight in before.named_parameters() if not skipped(name)}
    whole = torch.cat([weight.grad.flatten() for weight in compared.values()]).norm()
    for name, weight in compared.items():
        gradient = (weight.detach().double() - stepped[name].detach().double()) / RATE
        allowed = 1e-4 * weight.grad.norm() + 1e-7 * whole
        if rival is not None:
            allowed = max(allowed, (rival.get_parameter(name).grad - weight.grad).norm())
        assert (gradient - weight.grad).norm() <= allowed, name
    return whole.item()
