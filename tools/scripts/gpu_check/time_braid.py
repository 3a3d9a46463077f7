"""Trains one workload with braid on a GPU, in bf16, and then with its peer if it has one.

Usage, in an empty folder: time_braid.py [--profile] WORKLOAD BRAID_COMMAND...

With --profile, braid prints the time of each operation, and the peer does not run.

The lines that begin with "speed: " go into the summary of `run`.
"""

import json
import statistics
import struct
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from gpu_workloads import SHAPES, STEPS, WARM_UP, Shape


def write_data(name: str, shape: Shape) -> dict[str, object]:
    """Returns the config's section for the data."""
    if shape.lora_rank:
        # With the byte tokenizer, the template's space and the end of text make two more tokens.
        examples = [{"input": "?", "output": "a" * (length - 3)} for length in shape.example_lengths()]
        Path(f"{name}.jsonl").write_text("".join(json.dumps(example) + "\n" for example in examples))
        settings = {"max_seq_length": shape.length, "packed_sequence": shape.packs}
        return {"train_ds": {"file_names": [f"{name}.jsonl"], **settings}}
    tokens = shape.tokens()
    Path(f"{name}.bin").write_bytes(struct.pack(f"<{len(tokens)}i", *tokens))
    # Megatron's index of one document: the version, the code of int32, two counts, and three arrays.
    index = struct.pack("<QBQQiqqq", 1, 4, 1, 2, len(tokens), 0, 0, 1)
    Path(f"{name}.idx").write_bytes(b"MMIDIDX\0\0" + index)
    return {"data_prefix": name, "splits_string": "1,0,0", "append_eod": False}


def gpt_oss_config(shape: Shape) -> dict[str, object]:
    return {
        "model_type": "gpt_oss",
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.key_heads,
        "head_dim": shape.head_size,
        "intermediate_size": shape.mlp,
        "vocab_size": shape.vocabulary,
        "sliding_window": shape.window,
        "num_local_experts": shape.experts,
        "num_experts_per_tok": shape.chosen_experts,
        "tie_word_embeddings": True,
    }


def write_architecture(name: str, shape: Shape) -> dict[str, object]:
    """Returns the config's keys for the model."""
    if shape.has_sinks:
        Path(f"{name}.json").write_text(json.dumps(gpt_oss_config(shape)))
        return {"architecture_from_path": f"{name}.json"}
    model: dict[str, object] = {
        "num_layers": shape.layers,
        "hidden_size": shape.width,
        "num_attention_heads": shape.heads,
        "num_query_groups": shape.key_heads,
        "kv_channels": shape.head_size,
        "ffn_hidden_size": shape.mlp,
        "override_vocab_size": shape.vocabulary,
        "activation": "swiglu" if shape.llama else "openai_gelu",
        "hidden_dropout": shape.dropout,
        "attention_dropout": shape.dropout,
        "attn_logit_softcapping": shape.cap,
    }
    if shape.llama:
        model |= {"normalization": "rmsnorm", "position_embedding_type": "rope", "bias": False}
    if shape.experts:
        model |= {"num_moe_experts": shape.experts, "moe_router_topk": shape.chosen_experts}
    if shape.delta_heads:
        model["linear_attention_freq"] = 4
        for kind in ("key", "value"):
            model |= {
                f"linear_num_{kind}_heads": shape.delta_heads,
                f"linear_{kind}_head_dim": shape.delta_size,
            }
    return model


def write_config(name: str, shape: Shape) -> None:
    model = write_architecture(name, shape) | {
        "encoder_seq_length": shape.length,
        "global_batch_size": shape.batch,
        "micro_batch_size": shape.batch,
        "data": write_data(name, shape),
        "optim": {"name": "muon" if shape.muon else "adamw"},
    }
    if shape.lora_rank:
        lora = {"adapter_dim": shape.lora_rank, "target_modules": ["all"]}
        model["peft"] = {"peft_scheme": "lora", "lora_tuning": lora}
        model["restore_from_path"] = "runs/lora-base/final"
    trainer = {"accelerator": "gpu", "precision": "bf16", "max_steps": 100 * STEPS, "limit_val_batches": 0}
    config = {"trainer": trainer, "exp_manager": {"create_checkpoint_callback": False}, "model": model}
    Path(f"{name}.yaml").write_text(json.dumps(config))


def train(command: list[str], run: str) -> list[dict[str, float]]:
    """Returns the timed steps' metrics. The run is stopped after them, so that it writes no final model."""
    metrics = Path(f"runs/{run}/metrics.jsonl")
    process = subprocess.Popen([*command, f"name={run}"])
    while not metrics.exists() or metrics.read_text().count("\n") < STEPS:
        if process.poll() is not None:
            sys.exit(f"braid exited with status {process.returncode}")
        time.sleep(0.05)
    process.terminate()
    process.wait()
    return [json.loads(line) for line in metrics.read_text().splitlines()[WARM_UP:STEPS]]


def make_base(braid: list[str]) -> str:
    """Returns the folder of a Llama 1B, which the first call trains for one step."""
    folder = "runs/lora-base/final"
    if not Path(folder).exists():
        write_config("lora-base", SHAPES["llama"])
        subprocess.run(
            [*braid, "train", "lora-base.yaml", "name=lora-base", "trainer.max_steps=1"], check=True
        )
    return folder


def report_peer(name: str, mode: str, label: str, rate: float) -> None:
    """A peer that fails is no fault of braid's, so the check goes on."""
    peer = [sys.executable, str(Path(__file__).with_name("time_peer.py")), name, mode]
    ended = subprocess.run(peer, stdout=subprocess.PIPE, text=True, check=False)
    if ended.returncode != 0:
        print(f"speed: {label} exited with status {ended.returncode}, so there is no ratio", flush=True)
        return
    other = float(ended.stdout.split()[-1])
    print(f"speed: {rate / other:.2f} times {label}, which does {other:.0f}", flush=True)


def main() -> None:
    profiles = sys.argv[1] == "--profile"
    name, *braid = sys.argv[1 + profiles :]
    shape = SHAPES[name]
    if shape.lora_rank:
        make_base(braid)
    write_config(name, shape)
    if profiles:
        train([*braid, "train", f"{name}.yaml", "trainer.profile=true"], f"profile-{name}")
        return
    steps = train([*braid, "train", f"{name}.yaml", *shape.braid_keys], name)
    rate = statistics.median(step["tokens_per_s"] for step in steps)
    print(f"speed: braid trains {rate:.0f} tokens/s", flush=True)
    if shape.has_peer and shape.lora_rank and find_spec("peft") is None:
        print("speed: peft is not installed, so there is no ratio")
    elif shape.has_peer and shape.lora_rank:
        report_peer(name, "eager", "peft on a bf16 base", rate)
    elif shape.has_peer:
        report_peer(name, "compiled", "torch.compile", rate)
        report_peer(name, "eager", "eager PyTorch", rate)


if __name__ == "__main__":
    main()
