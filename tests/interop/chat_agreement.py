"""Compares `braid inspect` with transformers on chat templates.

Run as a script, it takes folders of .jinja files, and prints what disagrees and the share that agrees.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from conftest import PROGRAM
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast

# Tags that real tokenizers keep as special tokens. Tags such as <think> are ordinary text here.
SPECIAL = re.compile(
    r"<\|[\w:]+\|?>|<\w+\|>|<｜[^｜\s]+｜>|\[/?[A-Z_]{4,}\]|<(?:start|end)_of_\w+>|<seed:[be]os>|<SPECIAL_\d+>"
    r"|\[\|\w+\|\]"
)
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "forecast",
            "description": "Weather ahead.",
            "parameters": {
                "type": "object",
                "properties": {
                    "town": {"type": "string", "description": "Where, as in 'Åre'."},
                    "days": {"type": "integer", "description": "How far."},
                    "units": {"type": "array", "items": {"type": "string"}, "description": "Which."},
                },
                "required": ["town"],
            },
        },
    }
]


def says(role, content, **fields):
    return {"role": role, "content": content, **fields}


def calls(*towns):
    """Each word of the assistant's begins with ASST, and each word of anyone else's with OTHER."""
    made = [
        {
            "id": f"call{number:05}",
            "type": "function",
            "function": {"name": "forecast", "arguments": {"town": town, "days": 2}},
        }
        for number, town in enumerate(towns)
    ]
    return says("assistant", "", tool_calls=made)


RESULT = says("tool", "OTHERsnow", tool_call_id="call00000", name="forecast")
RECORDS = {
    "one turn": {"messages": [says("user", "OTHERhi"), says("assistant", "ASSThello there ASSTend")]},
    "three turns": {
        "messages": [
            says("system", "OTHERbrief"),
            says("user", " ¿OTHERqué? {{ x }}\n"),
            says("assistant", "ASSTone 😀 'a' <b> ASSTtwo"),
            says("user", "assistant\nOTHERsure"),
            says("assistant", "ASSTstrike <s>9</s> ASSTthree"),
            says("user", "OTHERthanks"),
            says("assistant", "\nASSTbye \n"),
        ]
    },
    "reasoning": {
        "messages": [
            says("user", "OTHERsum"),
            says("assistant", "<think>\nASSTearly\n</think>\n\nASSTfour"),
            says("user", "OTHERagain"),
            says("assistant", "ASSTfive", reasoning_content="ASSTlate", thinking="ASSTlater"),
        ]
    },
    "tools unused": {"tools": TOOLS, "messages": [says("user", "OTHERhi"), says("assistant", "ASSThello")]},
    "a call": {"tools": TOOLS, "messages": [says("user", "OTHERsnow"), calls("ASSTtown")]},
    "two calls": {"tools": TOOLS, "messages": [says("user", "OTHERsnow"), calls("ASSTnorth", "ASSTsouth")]},
    "a call and two answers": {
        "tools": TOOLS,
        "messages": [
            says("user", "OTHERask"),
            calls("ASSTtown"),
            RESULT,
            says("assistant", "ASSTyes"),
            says("user", "OTHERthanks"),
            says("assistant", "ASSTbye"),
        ],
    },
}


def tokenizer_for(template):
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator([template, json.dumps(RECORDS)], vocab_size=600, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, bos_token="<s>", eos_token="</s>")
    tokenizer.add_tokens(sorted(set(SPECIAL.findall(template))), special_tokens=True)
    tokenizer.chat_template = template
    return tokenizer


def render(tokenizer, record, count=None, **options):
    """What transformers gives, or None. Templates differ in the form of content that they take: text, parts,
    or null beside tool calls, whose arguments may have to be text. This takes the first form in which the
    template shows the most words."""
    plain = record["messages"][:count]
    in_parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in plain]
    with_null = [message | {"content": message["content"] or None} for message in plain]
    with_text_arguments = json.loads(json.dumps(with_null))
    for message in with_text_arguments:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)

    def words_shown(messages):
        try:
            text = tokenizer.apply_chat_template(messages, tools=record.get("tools"), tokenize=False)
        except Exception:  # a template may raise anything
            return 0
        return len(set(re.findall(r"(?:ASST|OTHER)[a-z]+", text))) if "'type': 'text'" not in text else 0

    best = max((plain, in_parts, with_null, with_text_arguments), key=words_shown)
    if not words_shown(best):
        return None
    return tokenizer.apply_chat_template(best, tools=record.get("tools"), **options)


def scoring_fault(tokenizer, record, text, is_scored):
    """Checks the scored tokens by the words alone, and by the prompts that transformers gives."""
    offsets = tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).offsets

    def flags(begin, end):
        return {flag for flag, (a, b) in zip(is_scored, offsets, strict=True) if a < end and begin < b}

    for word in re.finditer(r"(ASST|OTHER)[a-z]+", text):
        if flags(*word.span()) != {word[1] == "ASST"}:
            return f"{word[0]} is {'not ' if word[1] == 'ASST' else ''}scored"
    for turn, message in enumerate(record["messages"]):
        if message["role"] != "assistant":
            continue
        prompt = render(tokenizer, record, turn, tokenize=False, add_generation_prompt=True)
        through = render(tokenizer, record, turn + 1, tokenize=False)
        if not prompt or not through or not text.startswith(prompt) or "ASST" not in through[len(prompt) :]:
            continue
        last_whole = max(end for _, end in offsets if end <= len(prompt))
        if flags(last_whole - 1, last_whole) != {False} or flags(len(prompt), len(prompt) + 1) != {True}:
            return f"turn {turn} does not begin where its prompt ends"
        closer = re.compile(f"{SPECIAL.pattern}|</s>").search(through, through.rindex("ASST"))
        if closer and text.startswith(through[: closer.end()]) and flags(len(prompt), closer.end()) != {True}:
            return f"turn {turn} is not scored through {closer[0]}"
    return None


def leaves_out_essentials(record, text):
    """Whether the text lacks the tools, a call, or what anyone but the assistant says."""
    said = [
        message.get("tool_calls") if message["role"] == "assistant" else message["content"]
        for message in record["messages"]
    ]
    words = re.findall(r"(?:ASST|OTHER)[a-z]+", json.dumps(said))
    lacks_tools = "tools" in record and "Weather ahead" not in text
    return lacks_tools or any(word not in text for word in words)


def faults_of(template, folder):
    """A fault for each record that transformers renders and braid does not get right. None if there are no
    such records to compare."""
    tokenizer = tokenizer_for(template)
    tokenizer.save_pretrained(folder / "tokenizer")
    data = {"train_ds": {"file_names": ["record.jsonl"], "max_seq_length": 8192}}
    model = {"tokenizer": {"library": "huggingface", "type": "tokenizer"}, "data": data}
    sizes = {"num_layers": 1, "hidden_size": 8, "num_attention_heads": 1}
    (folder / "run.yaml").write_text(json.dumps({"model": model | sizes}))
    faults = {}
    for name, record in RECORDS.items():
        text = render(tokenizer, record, tokenize=False)
        if not text or "ASST" not in text:
            continue
        (folder / "record.jsonl").write_text(json.dumps(record))
        shown = subprocess.run(
            [PROGRAM, "inspect", "run.yaml", "--json"], cwd=folder, capture_output=True, text=True
        )
        if leaves_out_essentials(record, text):
            faults[name] = None if "model.data.chat_template" in shown.stderr else "a loss is not refused"
            continue
        if shown.returncode != 0:
            faults[name] = "refused: " + shown.stderr.strip()
            continue
        example = json.loads(shown.stdout)
        is_scored = [label != -100 for label in example["labels"]]
        has_tags = re.search(r"{%[-+]?\s*generation", template) is not None
        expected = render(tokenizer, record, return_dict=True, return_assistant_tokens_mask=has_tags)
        if not re.search(f"{SPECIAL.pattern}|</s>", text[text.rindex("ASST") :]):
            # The template leaves the last answer open, and braid closes it.
            size = len(expected["input_ids"])
            if not (is_scored[-1] and example["input_ids"][-1] in tokenizer.added_tokens_decoder):
                faults[name] = "the last answer has no stop token"
                continue
            example["input_ids"], is_scored = example["input_ids"][:size], is_scored[:size]
        if example["input_ids"] != expected["input_ids"]:
            faults[name] = f"the ids differ: {tokenizer.decode(example['input_ids'])!r}, not {text!r}"
        elif has_tags:
            is_same = is_scored == [bool(flag) for flag in expected["assistant_masks"]]
            faults[name] = None if is_same else "the mask differs from transformers'"
        else:
            faults[name] = scoring_fault(tokenizer, record, text, is_scored)
    return {name: fault for name, fault in faults.items() if fault} if faults else None


def main(folders):
    agreeing = rendered = 0
    for path in sorted(path for folder in folders for path in Path(folder).glob("*.jinja")):
        with tempfile.TemporaryDirectory() as scratch:
            faults = faults_of(path.read_text(), Path(scratch))
        if faults is None:
            print(f"{path.name}: transformers renders none of the conversations")
            continue
        rendered += 1
        agreeing += not faults
        for name, fault in faults.items():
            print(f"{path.name}, {name}: {fault}")
    print(f"{agreeing} of {rendered} templates agree")


if __name__ == "__main__":
    main(sys.argv[1:])
