"""Conversations get the ids that transformers gives them, with the assistant's turns scored.

The Qwen and Llama templates are those models' own, as the trl package carries them.
"""

import re
from importlib.metadata import distribution

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

CHATML = r"<\|im_start\|>assistant\n(.*?<\|im_end\|>)"
LLAMA = r"assistant<\|end_header_id\|>\n\n(.*?<\|eot_id\|>)"
TURNS = {
    "smollm2": CHATML,
    "qwen2_5": CHATML,
    "qwen3": CHATML,
    "llama3": LLAMA,
    "llama3_1": LLAMA,
    "llama3_2": LLAMA,
}


def conversation(*turns):
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


THINKING = "<think>\nTwo and two.\n</think>\n\nFour."
CONVERSATIONS = [
    conversation(("user", "Hi"), ("assistant", "Hello!")),
    conversation(("system", " Be brief. "), ("user", "¿Qué? {{ x }}"), ("assistant", "\n Nada 😀 \n")),
    conversation(
        ("user", "2+2?"), ("assistant", THINKING), ("user", "assistant\nSure?"), ("assistant", THINKING)
    ),
    conversation(
        ("system", "S"), ("user", "a"), ("assistant", "a"), ("user", "a"), ("assistant", ""), ("user", "a")
    ),
]
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"town": "Åre", "days": 2}}}
TOOL_USE = {
    "tools": [
        {
            "type": "function",
            "function": {"name": "weather", "parameters": {"type": "object", "required": []}},
        }
    ],
    "messages": [
        {"role": "user", "content": "Snow?"},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "yes"},
        {"role": "assistant", "content": "Yes."},
    ],
}


@pytest.mark.parametrize("family", TURNS)
def test_chat_examples_equal_their_ids_from_transformers(braid, family):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.add_tokens(["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"], special_tokens=True)
    if family != "smollm2":
        tokenizer.chat_template = (
            distribution("trl").locate_file(f"trl/chat_templates/{family}.jinja").read_text()
        )
    tokenizer.save_pretrained(braid.folder / "base")
    torch.manual_seed(0)
    sizes = {"n_layer": 1, "n_embd": 16, "n_head": 2, "vocab_size": len(tokenizer), "initializer_range": 0.5}
    AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", **sizes)).save_pretrained(
        braid.folder / "base"
    )

    conversations = CONVERSATIONS + ([] if family in ("smollm2", "llama3") else [TOOL_USE])
    examples = []
    for record in conversations:
        text = tokenizer.apply_chat_template(record["messages"], tools=record.get("tools"), tokenize=False)
        encoding = tokenizer.backend_tokenizer.encode(text, add_special_tokens=False)
        turns = [match.span(1) for match in re.finditer(TURNS[family], text, re.DOTALL)]
        scored = [
            any(start < end and begin < stop for start, stop in turns) for begin, end in encoding.offsets
        ]
        labels = [token if is_scored else -100 for token, is_scored in zip(encoding.ids, scored, strict=True)]
        examples.append({"input_ids": encoding.ids, "labels": labels})

    def evaluate(records):
        data = {"validation_ds": {"file_names": [braid.write_lines("lines.jsonl", records)]}}
        return braid.evaluate(
            {"trainer": {"precision": 32}, "model": {"restore_from_path": "base", "data": data}}
        )

    assert evaluate(conversations) == evaluate(examples)
