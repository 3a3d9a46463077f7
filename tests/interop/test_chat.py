"""Conversations get the ids that transformers gives them, with the assistant's turns scored.

The Qwen and Llama templates are those models' own, as the trl package carries them.
"""

import json
import re
from importlib.metadata import distribution

import pytest
import torch
from chat_agreement import RECORDS, faults_of, leaves_out_essentials, render, tokenizer_for
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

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


TRL_TEMPLATES = sorted(distribution("trl").locate_file("trl/chat_templates").glob("*.jinja"))


def test_each_of_trls_templates_gives_transformers_ids_and_scores_the_assistant(tmp_path):
    faults = {path.name: faults_of(path.read_text(), tmp_path) for path in TRL_TEMPLATES}
    assert sum(found is not None for found in faults.values()) > 150
    assert {name: found for name, found in faults.items() if found} == {}


def test_braids_own_template_renders_alike_in_transformers(braid, tmp_path):
    data = {"chat_template": "chatml", "train_ds": {"file_names": [braid.write_lines("a.jsonl", [TOOL_USE])]}}
    model = {"num_layers": 1, "hidden_size": 8, "num_attention_heads": 1, "data": data}
    final, _ = braid.train("run", {"trainer": {"max_steps": 1}, "model": model})
    template = (final / "chat_template.jinja").read_text()
    assert faults_of(template, tmp_path) == {}
    tokenizer = tokenizer_for(template)
    assert not any(
        leaves_out_essentials(record, render(tokenizer, record, tokenize=False))
        for record in RECORDS.values()
    )


EXPRESSIONS = [
    "1 + 2 * 3 ** 2, 7 // -2, -7 % 3, 7 / 2, 1e16, 0.00001, 2.0 * 3, 1 < 2 < 2, true + 1",
    "'a,b,,c'.split(',', 2), ' a  b '.split(), 'a b c'.rsplit(' ', 1), 'a\\nb\\r\\n'.splitlines()",
    "'héé'.find('é'), 'aXa'.replace('a', 'b', 1), 'ßé'.upper(), 'it\\'s a-b'.title(), 'it\\'s a-b' | title",
    "'ab'.startswith(('x', 'a')), 'ab'.removeprefix('a'), '-'.join(['a', 'b'])",
    "'12'.isdigit(), 'aa'.count('a')",
    "'{} {x} {{}}'.format(1, x='y'), '%s=%d%%' % ('a', 2), '%s' | format(none), 'ab' * 2, [1] * 2",
    "['\\x01é\\u200b\"\\'', (1,), {2: none}], [3, 1, 2] | sort(reverse=true), ['b', 'A'] | min, [1, 2] | sum",
    "{'b': 1, 'A': [{}, [], 'é😀\\n']} | tojson(indent=2, sort_keys=true, ensure_ascii=true)",
    "{'a': 1.0} | tojson(separators=(',', ':')), {'b': 1, 'A': 2} | dictsort, dict({'a': 1}, **{'b': 2})",
    "[{'a': {'b': 1}}, {'a': {}}] | map(attribute='a.b', default=0) | list, ['a', 'A', 'b'] | unique | list",
    "[1, 2, 3] | select('gt', 1) | map('string') | join('+'), [] | select | default('x', true) is iterable",
    "'a\\n\\nb' | indent(2, true), '3.7' | int, 'x' | int(5), '2' | float, 2.567 | round(2), -2 | abs",
    "('<' | safe + '<') ~ '', ('<' | safe) ~ '<', ('\"&' | e) ~ '', [1, 2] | reverse | list, [[1, 2]].0.1",
    "{'a': 1}.items is defined, {'items': 1}['items'], {'a': 1}.get('b'), missing | length, 1 is in [1]",
    "1 is number, 1.0 is integer, 6 is divisibleby 3, false is sameas false, 0 is false, 'a' is lower",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expressions_print_as_in_jinja(braid, expression):
    template = "{{ " + expression + " }}{% for m in messages %}{{ m.content }}{% endfor %}"
    record = conversation(("user", "u"), ("assistant", "a"))
    data = {"chat_template": template, "train_ds": {"file_names": [braid.write_lines("a.jsonl", [record])]}}
    (braid.folder / "run.yaml").write_text(json.dumps({"model": {"data": data}}, ensure_ascii=False))
    ids = json.loads(braid("inspect", "run.yaml", "--json").stdout)["input_ids"]  # the last is EOS
    assert (
        bytes(ids[:-1]).decode() == render_jinja_template([record["messages"]], chat_template=template)[0][0]
    )


def test_a_base_that_is_tuned_on_chats_stops_in_transformers(braid):
    tokenizer = AutoTokenizer.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", eos_token="<|endoftext|>"
    )
    tokenizer.save_pretrained(braid.folder / "base")
    sizes = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": len(tokenizer), "eos_token_id": 0}
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", **sizes)).save_pretrained(
        braid.folder / "base"
    )
    data = {"train_ds": {"file_names": [braid.write_lines("chat.jsonl", CONVERSATIONS[:1])]}}
    model = {"restore_from_path": "base", "global_batch_size": 1, "optim": {"lr": 0.02}, "data": data}
    final, _ = braid.train("chat", {"trainer": {"precision": 32, "max_steps": 60}, "model": model})

    prompt = tokenizer.apply_chat_template(
        CONVERSATIONS[0]["messages"][:1], add_generation_prompt=True, return_tensors="pt"
    )
    output = AutoModelForCausalLM.from_pretrained(final).generate(**prompt, max_new_tokens=20)
    assert tokenizer.decode(output[0, prompt["input_ids"].shape[1] :]) == "Hello!<|im_end|>"
    assert braid("generate", final, "--chat", "--prompt", "Hi").stdout == "Hello!"
