"""`braid serve` gives OpenAI's client and lm-eval what transformers and peft compute."""

import itertools
import json
import random
from types import SimpleNamespace

import openai
import pytest
import torch
from agreement import load
from conftest import Braid
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from serving import Server, save_tiny_model, tiny_tokenizer
from tiny_models import tiny_model
from tiny_tokenizers import WORDS

# The client has deprecated its own method for /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
PROMPT = "The café was"
HELLO = [{"role": "user", "content": "Who said so ?"}]


def client_of(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="any", max_retries=0)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    model, tokenizer = save_tiny_model(folder / "base", positions=256)
    with Server(folder, "base") as server, client_of(server) as client:
        yield SimpleNamespace(
            folder=folder,
            model=model,
            tokenizer=tokenizer,
            server=server,
            client=client,
            complete=lambda **given: client.completions.create(**{"model": "any", "prompt": PROMPT} | given),
            chat=lambda **given: client.chat.completions.create(
                **{"model": "any", "messages": HELLO} | given
            ),
        )


def greedy_ids(model, ids, count, **options):
    prompt = torch.tensor([ids])
    whole = model.generate(
        input_ids=prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=count,
        do_sample=False,
        **options,
    )
    return whole[0, len(ids) :].tolist()


def scores_of(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].log_softmax(-1)


def test_each_form_of_a_prompt_gets_transformers_text(served):
    texts = [PROMPT, "1856 日本"]
    ids = [served.tokenizer.encode(text) for text in texts]
    answers = [greedy_ids(served.model, prompt, 16, repetition_penalty=1.5) for prompt in ids]
    expected = served.tokenizer.batch_decode(answers, skip_special_tokens=True)
    for prompt, count in [(texts[0], 1), (ids[0], 1), (texts, 2), (ids, 2)]:
        reply = served.complete(prompt=prompt, temperature=0, n=2, extra_body={"repetition_penalty": 1.5})
        assert [choice.text for choice in reply.choices] == [text for text in expected[:count] for _ in "ab"]
        assert [choice.index for choice in reply.choices] == list(range(2 * count))
        assert reply.usage.prompt_tokens == sum(map(len, ids[:count]))
        assert reply.usage.completion_tokens == 2 * sum(map(len, answers[:count]))


def test_a_chat_gets_transformers_text_and_scores(served):
    ids = served.tokenizer.apply_chat_template(HELLO, add_generation_prompt=True, mood="!")["input_ids"]
    answer = greedy_ids(served.model, ids, 9)
    options = {"chat_template_kwargs": {"mood": "!"}}
    reply = served.chat(
        temperature=0, max_completion_tokens=9, logprobs=True, top_logprobs=3, extra_body=options
    )
    choice = reply.choices[0]
    assert (choice.message.content, choice.finish_reason) == (served.tokenizer.decode(answer), "length")
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (len(ids), len(ids) + 9)
    likeliest = scores_of(served.model, ids + answer)[len(ids) - 1 : -1].topk(3).values
    found = [[other.logprob for other in entry.top_logprobs] for entry in choice.logprobs.content]
    torch.testing.assert_close(torch.tensor(found), likeliest, atol=1e-4, rtol=0)
    spelled = b"".join(bytes(entry.bytes) for entry in choice.logprobs.content)
    assert spelled.decode(errors="replace") == choice.message.content


@pytest.mark.parametrize("most", [0, 1])
def test_echo_scores_the_prompt(served, most):
    text = "The time<|end|> was 1856"
    ids = served.tokenizer.encode(text)
    ends = {str(served.tokenizer.eos_token_id): 100}
    choice = served.complete(prompt=text, echo=True, logprobs=2, max_tokens=most, logit_bias=ends).choices[0]
    assert (choice.text, choice.finish_reason) == (text, "stop" if most else "length")
    ids += [served.tokenizer.eos_token_id] * most
    expected = scores_of(served.model, ids)[range(len(ids) - 1), ids[1:]]
    scores = choice.logprobs
    assert scores.tokens == [served.tokenizer.decode([token]) for token in ids]
    assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
    assert scores.token_logprobs[1:] == pytest.approx(expected.tolist(), abs=1e-4)
    assert scores.text_offset == [0, *itertools.accumulate(map(len, scores.tokens[:-1]))]


def test_streams_add_up_to_the_whole_reply(served):
    options = {"n": 3, "seed": 5, "max_tokens": 60, "stop": ["e t", "zz"]}
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    whole = served.complete(echo=True, logprobs=1, **options)
    *chunks, last = served.complete(echo=True, logprobs=1, **options, **streaming)
    assert (last.choices, last.usage) == ([], whole.usage)
    assert {chunk.id for chunk in chunks} == {last.id}
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(part.text for part in own) == choice.text
        assert [part.finish_reason for part in own] == [None] * (len(own) - 1) + [choice.finish_reason]
        for name, values in choice.logprobs.model_dump().items():
            assert [value for part in own for value in getattr(part.logprobs, name)] == values

    def summary(reply):
        return [
            (c.message.role, c.message.content, c.finish_reason, c.logprobs.content) for c in reply.choices
        ]

    options |= {"logprobs": True, "extra_body": {"ignore_eos": True}, "stop": ["a", "e"]}
    with served.client.chat.completions.stream(model="any", messages=HELLO, **options) as stream:
        stream.until_done()
        assert summary(stream.current_completion_snapshot) == summary(served.chat(**options))


def test_an_answer_ends_where_it_is_told_to(served):
    text = served.complete(seed=1, max_tokens=40, extra_body={"ignore_eos": True}).choices[0].text
    stop = next(text[i : i + 3] for i in range(10, len(text)) if text[i : i + 3].isascii())
    cut = served.complete(seed=1, max_tokens=40, stop=stop, extra_body={"ignore_eos": True})
    assert (cut.choices[0].text, cut.choices[0].finish_reason) == (text[: text.index(stop)], "stop")
    assert cut.usage.completion_tokens < 40

    ends = {str(served.tokenizer.convert_tokens_to_ids("<|end|>")): 100}
    for extra, count in [({}, 1), ({"min_tokens": 4}, 5), ({"ignore_eos": True}, 8)]:
        assert served.chat(max_tokens=8, logit_bias=ends, extra_body=extra).usage.completion_tokens == count
    assert served.chat(extra_body={"ignore_eos": True}).usage.total_tokens == 257


def test_a_seed_gives_the_samples_of_generate(served):
    texts = [choice.text for choice in served.complete(seed=7, n=3, top_p=0.9, temperature=1.5).choices]
    flags = ["--seed", 7, "--samples", 3, "--top-p", 0.9, "--temperature", 1.5, "--max-new-tokens", 16]
    lines = Braid(served.folder)("generate", "base", "--prompt", PROMPT, *flags).stdout.split("\n")[:-1]
    assert texts == [json.loads(line)["prediction"] for line in lines]
    assert len({served.complete(extra_body={"ignore_eos": True}).choices[0].text for _ in range(3)}) == 3


def test_a_refusal_names_its_parameter(served):
    tools = [{"type": "function", "function": {"name": "f"}}]
    for ask, given in [
        (served.complete, {"suffix": "a"}),
        (served.complete, {"prompt": [10_000]}),
        (served.complete, {"prompt": [1] * 257}),
        (served.complete, {"max_tokens": 256}),
        (served.complete, {"logit_bias": {"10000": 1}}),
        (served.chat, {"response_format": {"type": "json_object"}}),
        (served.chat, {"messages": [{"role": "user", "content": "HEY"}]}),
        (served.chat, {"tools": tools}),
        (served.chat, {"reasoning_effort": "low"}),
    ]:
        with pytest.raises(openai.BadRequestError) as refusal:
            ask(**given)
        assert [refusal.value.param] == list(given)
    assert "HEY" not in served.server.log() and "caf" not in served.server.log()


def test_adapters_and_prompts_answer_as_in_peft(tmp_path):
    _, tokenizer = save_tiny_model(tmp_path / "base", positions=256)
    models = {"base": load(tmp_path / "base")}
    for name, config in [
        ("narrow", LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")),
        ("wide", LoraConfig(r=5, target_modules="all-linear", task_type="CAUSAL_LM")),
        ("prompt", PromptTuningConfig(num_virtual_tokens=5, task_type="CAUSAL_LM")),
    ]:
        models[name] = get_peft_model(load(tmp_path / "base"), config).eval()
        for weight in models[name].parameters():
            weight.data += 0.1 * torch.randn_like(weight) * weight.requires_grad
        models[name].save_pretrained(tmp_path / name)
    adapters = [word for name in list(models)[1:] for word in ["--adapter", f"{name}={name}"]]
    ids = tokenizer.encode(PROMPT)
    keys = ["trainer.devices=2", "model.tensor_model_parallel_size=2"]
    with Server(tmp_path, "base", *adapters, *keys) as server, client_of(server) as client:
        assert [model.id for model in client.models.list()] == list(models)
        assert client.models.retrieve("wide").id == "wide"
        options = {"prompt": ids, "temperature": 0, "echo": True, "logprobs": 0, "stream": True}
        streams = {name: client.completions.create(model=name, **options) for name in models}
        for name, model in models.items():
            whole = ids + greedy_ids(model, ids, 16)
            expected = scores_of(model, whole)[-len(whole) :][range(len(whole) - 1), whole[1:]]
            found = [score for chunk in streams[name] for score in chunk.choices[0].logprobs.token_logprobs]
            assert found[1:] == pytest.approx(expected.tolist(), abs=1e-4), name
        with pytest.raises(openai.NotFoundError):
            client.completions.create(model=str(tmp_path / "wide"), prompt=PROMPT)


def test_each_task_is_a_model(braid):
    save_tiny_model(braid.folder / "base", positions=256)
    names = ["mood", "topic"]
    records = [{"taskname": name, "text": word, "label": "so"} for name in names for word in WORDS[:2]]
    template = {"prompt_template": "<|VIRTUAL_PROMPT_0|> {text} is {label}", "total_virtual_tokens": 3}
    model = {
        "language_model_path": "base",
        "virtual_prompt_style": "prompt-tuning",
        "task_templates": [template | {"taskname": name} for name in names],
        "new_tasks": names,
        "prompt_tuning": {"new_prompt_init_text": ["the new", "1856 ?"]},
        "global_batch_size": 4,
        "data": {"train_ds": [braid.write_lines("tasks.jsonl", records)]},
    }
    final, _ = braid.train("tasks", {"trainer": {"max_steps": 1}, "model": model})
    with Server(braid.folder, "base", "--adapter", f"t={final}") as server, client_of(server) as client:
        assert [model.id for model in client.models.list()] == ["base", "t", "t/mood", "t/topic"]
        for name in names:
            flags = [
                "--task",
                name,
                "--prompt",
                "he",
                "--seed",
                1,
                "--temperature",
                0.1,
                "--max-new-tokens",
                16,
            ]
            reply = client.completions.create(model=f"t/{name}", prompt="he", seed=1, temperature=0.1)
            line = braid("generate", "base", "--adapter", final, *flags, "--samples", 2).stdout.split("\n")[0]
            assert reply.choices[0].text == json.loads(line)["prediction"]
        with pytest.raises(openai.BadRequestError, match="t/mood, t/topic"):
            client.completions.create(model="t", prompt="he")


def test_lm_eval_gets_the_scores_that_it_gets_through_transformers(served, tmp_path, monkeypatch):
    import datasets
    import lm_eval.tasks

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    draw = random.Random(0)

    def words(count):
        return " ".join(draw.choices(WORDS, k=count))

    records = [{"text": words(6), "choices": [words(2) for _ in range(3)], "label": n % 3} for n in range(12)]
    files = {"test": str(tmp_path / Braid(tmp_path).write_lines("records.jsonl", records))}
    common = {"dataset_path": "json", "dataset_kwargs": {"data_files": files}, "test_split": "test"}
    kinds = {
        "multiple_choice": {"doc_to_text": "text", "doc_to_choice": "choices", "doc_to_target": "label"},
        "loglikelihood_rolling": {"doc_to_text": "", "doc_to_target": "text"},
        "generate_until": {
            "doc_to_text": "text",
            "doc_to_target": "text",
            "generation_kwargs": {"until": ["?"], "max_gen_toks": 12, "do_sample": False},
        },
    }
    for kind, task in kinds.items():
        (tmp_path / f"{kind}.yaml").write_text(
            json.dumps(common | task | {"task": kind, "output_type": kind})
        )
    tasks = lm_eval.tasks.TaskManager(include_path=str(tmp_path), include_defaults=False)

    def evaluate(model, /, **arguments):
        return lm_eval.simple_evaluate(
            model, arguments, list(kinds), task_manager=tasks, batch_size=4, device="cpu", bootstrap_iters=0
        )

    def assert_same(first, second):
        if isinstance(second, dict):
            assert_same(sorted(first.items()), sorted(second.items()))
        elif isinstance(second, list | tuple):
            for pair in zip(first, second, strict=True):
                assert_same(*pair)
        else:
            assert first == (pytest.approx(second, rel=1e-5) if isinstance(second, float) else second)

    base = str(served.folder / "base")
    expected = evaluate("hf", pretrained=base, dtype="float32")
    found = evaluate(
        "local-completions", model=base, base_url=served.server.url + "/v1/completions", max_length=256
    )
    assert_same(found["results"], expected["results"])
    for kind in kinds:
        assert_same(*([sample["resps"] for sample in run["samples"][kind]] for run in (found, expected)))


def turns(call, opening, end):
    return (
        "{{ tools | tojson if tools }}{% for m in messages %}<|start|>{{ m.role }}"
        "{% for c in m.tool_calls %}{% set f = c.function %}" + call + "{% else %}<|message|>{{ m.content }}"
        "{% endfor %}{{ '" + end + "' if m.tool_calls else '<|return|>' }}{% endfor %}"
        "{{ '<|start|>assistant" + opening + "' if add_generation_prompt }}"
    )


SPECIAL = ["<|start|>", "<|message|>", "<|channel|>", "<|end|>", "<|call|>", "<|return|>", "<|python_tag|>"]
ARGUMENTS = ['{"wo', 'rd": "river"}']
FORMS = {
    "hermes": (
        turns("<|message|><tool_call>{{ f | tojson }}</tool_call>", "<|message|>", "<|return|>"),
        ["<think>", "\nHm.\n", "</think>", "\n\n<tool", '_call>{"name": "find", "arguments": ', *ARGUMENTS]
        + ["}</tool_call>", "<|return|>"],
    ),
    "xml": (
        turns(
            "<|message|><tool_call><function={{ f.name }}>{% for k, v in f.arguments | items %}"
            "<parameter={{ k }}>{{ v }}</parameter>{% endfor %}</function></tool_call>",
            "<|message|><think>",
            "<|return|>",
        ),
        ["Hm.", "</think>", "<tool_call>\n<function=find>\n<para", "meter=word>\nriver\n</parameter>\n"]
        + ["</function>\n</tool_call>", "<|return|>"],
    ),
    "llama": (
        turns("<|message|>{{ f | tojson }}", "<|message|>", "<|call|>"),
        [
            "<think>Hm.</think>",
            "<|python_tag|>",
            '{"name": "find", "parameters":',
            *ARGUMENTS,
            " }",
            "<|call|>",
        ],
    ),
    "harmony": (
        turns(
            " to=functions.{{ f.name }}<|channel|>commentary<|message|>{{ f.arguments | tojson }}",
            "",
            "<|call|>",
        ),
        [
            "<|channel|>",
            "analysis",
            "<|message|>",
            "Hm.",
            "<|end|>",
            "<|start|>",
            "assistant to=functions.find",
        ]
        + ["<|channel|>", "commentary json", "<|message|>", *ARGUMENTS, "<|call|>"],
    ),
}


def save_scripted_model(folder, template, script):
    """Each token picks the next. A token that comes twice needs a presence penalty to go on differently."""
    tokenizer = tiny_tokenizer(
        template, SPECIAL, ["<think>", *(text for text in script if text not in SPECIAL)]
    )
    size = 384
    model = tiny_model(
        "qwen3", vocab_size=size, hidden_size=size, num_hidden_layers=1, max_position_embeddings=999
    )
    for name, weight in model.named_parameters():
        weight.data.fill_(1 if "norm" in name else 0)
    model.model.embed_tokens.weight.data = torch.eye(size)
    ids = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"][-1:]
    for place, (token, following) in enumerate(
        itertools.pairwise(ids + tokenizer.convert_tokens_to_ids(script))
    ):
        model.lm_head.weight.data[following, token] = (10 - 0.1 * place) / size**0.5
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@pytest.mark.parametrize("form", FORMS)
def test_calls_and_reasoning_are_parsed_out(tmp_path, form):
    save_scripted_model(tmp_path / "base", *FORMS[form])
    schema = {"type": "object", "properties": {"word": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "find", "parameters": schema}}]
    # The stop string never comes, but its start is held back just before a mark.
    options = {"model": "any", "tools": tools, "temperature": 0, "presence_penalty": 2, "stop": ".!"}
    with Server(tmp_path, "base") as server, client_of(server) as client:
        chats = client.chat.completions
        with chats.stream(messages=HELLO, **options) as stream:
            streamed = stream.get_final_completion().choices[0]
        whole = chats.create(messages=HELLO, **options).choices[0]
        result = {"role": "tool", "tool_call_id": whole.message.tool_calls[0].id, "content": "wet"}
        later = chats.create(messages=[*HELLO, whole.message, result], parallel_tool_calls=False, **options)
        for choice in [whole, streamed, later.choices[0]]:
            message = choice.message
            calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]
            assert calls == [("find", {"word": "river"})]
            assert (message.reasoning_content, message.content or "") == ("Hm.", "")
            assert choice.finish_reason == "tool_calls"
        unasked = chats.create(messages=HELLO, tool_choice="none", **options).choices[0]
        assert (unasked.message.tool_calls, unasked.finish_reason) == (None, "stop")
        assert "river" in unasked.message.content
