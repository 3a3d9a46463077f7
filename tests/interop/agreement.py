"""Reads raw gradients out of a braid run, and compares them with PyTorch's."""

import torch

THREE_AXES = [
    "trainer.devices=8",
    "model.tensor_model_parallel_size=2",
    "model.pipeline_model_parallel_size=2",
    "model.sequence_parallel=true",
    "model.optim.distributed=true",
]

# One plain SGD step moves each weight by RATE times its raw gradient. A large rate keeps the gradient's digits.
RATE = 4096
ONE_RAW_STEP = [
    "trainer={precision: 32, max_steps: 1, gradient_clip_val: 0, limit_val_batches: 0}",
    f"model.optim={{name: sgd, lr: {RATE}, weight_decay: 0}}",
]


def assert_gradients_agree(before, after, skipped=lambda name: False):
    """`before` holds PyTorch's gradients, and `after` is the same model after ONE_RAW_STEP."""
    stepped = dict(after.named_parameters())
    compared = {name: weight for name, weight in before.named_parameters() if not skipped(name)}
    whole = torch.cat([weight.grad.flatten() for weight in compared.values()]).norm()
    for name, weight in compared.items():
        gradient = (weight.detach().double() - stepped[name].detach().double()) / RATE
        assert (gradient - weight.grad).norm() <= 1e-4 * weight.grad.norm() + 1e-7 * whole, name
    return whole.item()
