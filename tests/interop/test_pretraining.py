"""A model trained from scratch loads in transformers, where it has the same loss and gradients."""

import pytest
import torch
from agreement import ONE_RAW_STEP, THREE_AXES, assert_gradients_agree, load
from transformers import AutoTokenizer

TEXT = "Größe zählt nicht: 所有布局都算出同样的结果。\n\tThe layout changes how fast a run goes."
LENGTH = 16
SAMPLES = 8
LLAMA = {
    "normalization": "rmsnorm",
    "activation": "swiglu",
    "position_embedding_type": "rope",
    "rotary_base": 500,
    "num_query_groups": 2,
    "bias": False,
}
ARCHITECTURES = {
    "gpt2": ("gpt2", {"activation": "openai_gelu"}),
    "gpt2 without biases": ("gpt2", {"bias": False, "share_embeddings_and_output_weights": False}),
    "llama": ("llama", LLAMA | {"share_embeddings_and_output_weights": False}),
    "llama with biases": ("llama", LLAMA | {"bias": True, "activation": "geglu"}),
    "llama 3": ("llama", LLAMA | {"scale_positional_embedding": True, "old_context_len": 32}),
    "llama with QKV biases": ("llama", LLAMA | {"qkv_bias": True}),
    "yarn": ("llama", LLAMA | {"yarn_rotary_scaling_factor": 4}),
    "mistral": ("mistral", LLAMA | {"window_size": [4, 0]}),
    "qwen3": ("qwen3", LLAMA | {"qk_layernorm": True, "kv_channels": 12}),
}


@pytest.mark.parametrize("layout", [[], THREE_AXES], ids=["one rank", "three axes"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_loss_and_gradients_equal_pytorchs(braid, architecture, layout):
    model_type, settings = ARCHITECTURES[architecture]
    # One global batch, so its order does not matter. The cut falls where each character is one byte.
    text = (TEXT + " It never changes what the run computes.").encode()[: SAMPLES * LENGTH + 1]
    (braid.folder / "text.txt").write_bytes(text)
    sizes = {"num_layers": 3, "hidden_size": 32, "num_attention_heads": 4, "ffn_hidden_size": 45}
    batch = {"encoder_seq_length": LENGTH, "global_batch_size": SAMPLES, "init_method_std": 0.1}
    data = {"data_prefix": "text.txt", "splits_string": "1,0,0", "append_eod": False}
    config = {"model": settings | sizes | batch | {"data": data}}
    initial, _ = braid.train("initial", config, *ONE_RAW_STEP, "model.optim.lr=0")
    stepped, metrics = braid.train("stepped", config, *ONE_RAW_STEP, *layout)

    model = load(initial)
    assert model.config.model_type == model_type
    ids = torch.tensor(list(text))
    logits = model(ids[:-1].view(SAMPLES, LENGTH)).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[1:])
    loss.backward()
    assert metrics[0]["loss"] == pytest.approx(loss.item(), abs=1e-5)

    def is_placeholder(name):
        suffix = {"gpt2 without biases": ".bias", "llama with QKV biases": "o_proj.bias"}.get(architecture)
        return suffix is not None and name.endswith(suffix)

    norm = assert_gradients_agree(model, load(stepped), is_placeholder)
    assert metrics[0]["grad_norm"] == pytest.approx(norm, rel=1e-4)


def test_the_byte_tokenizer_loads_with_the_same_ids(braid):
    (braid.folder / "text.txt").write_text(TEXT * 9)
    sizes = {"num_layers": 1, "hidden_size": 8, "num_attention_heads": 1, "encoder_seq_length": 8}
    final, _ = braid.train(
        "bytes", {"model": sizes | {"data": {"data_prefix": "text.txt"}}}, "trainer.max_steps=1"
    )
    tokenizer = AutoTokenizer.from_pretrained(final)
    text = TEXT + "".join(map(chr, range(1, 0x900)))
    assert tokenizer(text).input_ids == list(text.encode())
    assert tokenizer.decode(list(TEXT.encode())) == TEXT
    assert tokenizer.eos_token_id == 256
