"""Muon and the z-loss, against PyTorch."""

import pytest
import torch
from agreement import ONE_RAW_STEP, THREE_AXES, assert_gradients_agree, load

LENGTH, SAMPLES, STEPS, RATE, DECAY = 16, 8, 10, 3e-3, 0.1
TEXT = "".join(f"{n} lanterns hang over the {n * n}th quay. " for n in range(9)).encode()[
    : SAMPLES * LENGTH + 1
]
MODEL = {
    "num_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_query_groups": 2,
    "ffn_hidden_size": 45,
    "normalization": "rmsnorm",
    "activation": "swiglu",
    "position_embedding_type": "rope",
    "bias": False,
    "share_embeddings_and_output_weights": False,
    "encoder_seq_length": LENGTH,
    "global_batch_size": SAMPLES,  # every step has the whole text
    "init_method_std": 0.1,
    "data": {"data_prefix": "text.txt", "splits_string": "1,0,0", "append_eod": False},
}
IDS = torch.tensor(list(TEXT))
LAYOUTS = pytest.mark.parametrize("layout", [[], THREE_AXES], ids=["one rank", "three axes"])


@pytest.fixture
def initial(braid):
    (braid.folder / "text.txt").write_bytes(TEXT)
    return braid.train("initial", {"model": MODEL}, *ONE_RAW_STEP, "model.optim.lr=0")[0]


def logits_of(model):
    return model(IDS[:-1].view(SAMPLES, LENGTH)).logits.flatten(0, 1)


class MuonFormula(torch.optim.Optimizer):
    def __init__(self, weights, nesterov):
        super().__init__(weights, {})
        self.nesterov = nesterov

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            mean = self.state[weight]["mean"] = 0.95 * self.state[weight].get("mean", 0) + 0.05 * weight.grad
            x = 0.05 * weight.grad + 0.95 * mean if self.nesterov else mean
            x = x / x.norm()
            for _ in range(5):
                gram = x @ x.T
                x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
            weight.mul_(1 - RATE * DECAY).sub_(RATE * 0.2 * max(weight.shape) ** 0.5 * x)


def trained(model, make_muon):
    matrices = [weight for name, weight in model.named_parameters() if name.endswith("proj.weight")]
    others = [weight for name, weight in model.named_parameters() if not name.endswith("proj.weight")]
    groups = [{"params": [weight], "weight_decay": DECAY if weight.dim() == 2 else 0} for weight in others]
    optimizers = [make_muon(matrices), torch.optim.AdamW(groups, RATE, betas=(0.9, 0.95), eps=1e-6)]
    for _ in range(STEPS):
        model.zero_grad()
        torch.nn.functional.cross_entropy(logits_of(model), IDS[1:]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        for optimizer in optimizers:
            optimizer.step()
    return model


@LAYOUTS
@pytest.mark.parametrize("nesterov", [True, False])
def test_ten_muon_steps_equal_the_formulas_and_pytorchs(braid, initial, layout, nesterov, monkeypatch):
    optim = {"name": "muon", "lr": RATE, "weight_decay": DECAY, "betas": [0.9, 0.95], "eps": 1e-6}
    config = {
        "trainer": {"precision": 32, "max_steps": STEPS},
        "model": MODEL | {"optim": optim | {"muon_nesterov": nesterov}},
    }
    start, ours = load(initial), load(braid.train("muon", config, *layout)[0])
    formula = trained(load(initial).double(), lambda weights: MuonFormula(weights, nesterov))
    monkeypatch.setattr(
        torch.Tensor, "bfloat16", lambda x: x.clone()
    )  # PyTorch's rounding alone moves a step by 3%
    pytorch = trained(
        load(initial).double(),
        lambda weights: torch.optim.Muon(
            weights, RATE, weight_decay=DECAY, nesterov=nesterov, adjust_lr_fn="match_rms_adamw"
        ),
    )
    for name, weight in ours.named_parameters():
        moved = (formula.get_parameter(name) - start.get_parameter(name)).norm()
        assert (weight - formula.get_parameter(name)).norm() <= 1e-4 * moved, name
        assert (weight - pytorch.get_parameter(name)).norm() <= 1e-4 * moved, name


@LAYOUTS
def test_the_z_loss_has_pytorchs_value_and_gradients(braid, initial, layout):
    stepped, metrics = braid.train(
        "stepped", {"model": MODEL | {"z_loss_coeff": 0.1}}, *ONE_RAW_STEP, *layout
    )
    model = load(initial)
    logits = logits_of(model)
    loss, z_loss = torch.nn.functional.cross_entropy(logits, IDS[1:]), logits.logsumexp(-1).square().mean()
    (loss + 0.1 * z_loss).backward()
    assert metrics[0]["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert metrics[0]["z_loss"] == pytest.approx(z_loss.item(), rel=1e-5)
    assert_gradients_agree(model, load(stepped))
