"""The models that generation is timed on, each as a Hugging Face folder in bf16 and as llama.cpp's files."""

import json
import shutil
import struct
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
from huggingface_hub import hf_hub_download

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
# What each shape changes in that model's config.json. A changed model has random weights.
SHAPES: dict[str, dict[str, int]] = {
    "smollm2-135m": {},
    "llama-3b-4-layers": {
        "num_hidden_layers": 4,
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "num_attention_heads": 24,
        "num_key_value_heads": 8,
    },
}
Tensors = dict[str, Any]  # arrays of bf16's bits


def real_tensors() -> Tensors:
    data = Path(hf_hub_download(SOURCE, "model.safetensors")).read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    return {
        name: np.frombuffer(
            data, np.uint16, np.prod(entry["shape"]), start + entry["data_offsets"][0]
        ).reshape(entry["shape"])
        for name, entry in json.loads(data[8:start]).items()
        if name != "__metadata__"
    }


def random_tensors(config: dict[str, Any]) -> Tensors:
    """The final norm's gain spreads the logits about as far as a trained model's."""
    width, ffn = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    random = np.random.default_rng(0)
    values = {"model.norm": np.full(width, 3, np.float32)}
    shapes = {"model.embed_tokens": (config["vocab_size"], width)}
    for layer in (f"model.layers.{index}." for index in range(config["num_hidden_layers"])):
        values |= {
            layer + norm + "_layernorm": np.ones(width, np.float32) for norm in ("input", "post_attention")
        }
        shapes |= {
            f"{layer}self_attn.{name}_proj": (keys if name in "kv" else width, width) for name in "qkvo"
        }
        shapes |= {f"{layer}mlp.{name}_proj": (ffn, width) for name in ("gate", "up")}
        shapes[layer + "mlp.down_proj"] = (width, ffn)
    values |= {name: 0.02 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return {
        name + ".weight": (array.view(np.uint32) >> 16).astype(np.uint16) for name, array in values.items()
    }


def write_folder(folder: Path, config: dict[str, Any], tensors: Tensors) -> None:
    """The model never stops by itself, so that both sides write the same number of tokens."""
    header, end = {}, 0
    for name, array in tensors.items():
        header[name] = {
            "dtype": "BF16",
            "shape": array.shape,
            "data_offsets": [end, end := end + array.nbytes],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.writelines(
            [struct.pack("<Q", len(text)), text, *(array.tobytes() for array in tensors.values())]
        )
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps({"min_new_tokens": 100_000}))
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copy(hf_hub_download(SOURCE, name), folder)


def write_gguf(path: Path, config: dict[str, Any], tensors: Tensors) -> None:
    heads, layers = config["num_attention_heads"], config["num_hidden_layers"]
    head_size = config["hidden_size"] // heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(layers)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, array in tensors.items():
        own_name = names.get_name(name, [".weight"])
        if array.ndim == 1:
            writer.add_tensor(own_name, (array.astype(np.uint32) << 16).view(np.float32))
            continue
        if "q_proj" in name or "k_proj" in name:  # llama.cpp's RoPE pairs neighbouring features
            array = array.reshape(-1, 2, head_size // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(own_name, array, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make(shape: str, folder: Path) -> None:
    """The folder also gets bf16.gguf and q4.gguf. Q4_0 is the fastest of llama.cpp's forms of four bits."""
    config = json.loads(Path(hf_hub_download(SOURCE, "config.json")).read_text()) | SHAPES[shape]
    config.pop("head_dim", None)
    tensors = random_tensors(config) if SHAPES[shape] else real_tensors()
    folder.mkdir(parents=True, exist_ok=True)
    write_folder(folder, config, tensors)
    write_gguf(folder / "bf16.gguf", config, tensors)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    llama_cpp.llama_model_quantize(bytes(folder / "bf16.gguf"), bytes(folder / "q4.gguf"), options)
