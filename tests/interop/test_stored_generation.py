"""`braid generate` on quantized files, against transformers on the values that they stand for."""

import json
import shutil

import pytest
import torch
from agreement import load
from safetensors.torch import load_file, save_file
from test_generation import answer_ids, assert_greedy, drawn_prompts, saved_model
from test_qlora import SIZES, STORED, in_four_bits

SHARED = ["trainer.devices=4", "model.tensor_model_parallel_size=2", "model.fsdp=true"]


def assert_answers_as_widened(braid):
    braid("export", "base", "--out", "widened", "--dtype", "fp32")
    widened, prompts = load(braid.folder / "widened"), drawn_prompts([1, 9, 4])
    for layout in ([], SHARED):
        assert_greedy(widened, prompts, answer_ids(braid, prompts, "--max-new-tokens", 8, *layout), 8)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("stored", STORED)
def test_a_folder_of_bitsandbytes(braid, family, stored):
    saved_model(braid, family, **SIZES)
    in_four_bits(braid.folder / "base", **STORED[stored]).save_pretrained(braid.folder / "stored")
    shutil.copytree(braid.folder / "stored", braid.folder / "base", dirs_exist_ok=True)
    assert_answers_as_widened(braid)


def test_experts_in_mxfp4(braid):
    model = saved_model(braid, "gpt_oss", intermediate_size=64)
    base = braid.folder / "base"
    tensors = load_file(base / "model.safetensors")
    for name in [name for name, tensor in tensors.items() if tensor.dim() == 3]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(119, 124, blocks.shape[:-1], dtype=torch.uint8)
        tensors |= {name + "_blocks": blocks, name + "_scales": scales}
    save_file(tensors, base / "model.safetensors")
    quantization = {"quantization_config": {"quant_method": "mxfp4"}}
    (base / "config.json").write_text(json.dumps(model.config.to_dict() | quantization))
    assert_answers_as_widened(braid)
