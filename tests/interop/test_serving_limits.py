"""`braid serve` among many clients, of which some leave, stall or send nonsense."""

import gzip
import json
import os
import random
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from conftest import PROGRAM
from serving import CHAT, COMPLETIONS, PATIENCE, Server, environment_with, reply_on, save_tiny_model, until
from tiny_tokenizers import WORDS

SHORT = {"prompt": "The", "max_tokens": 4}
ENDLESS = {"prompt": "The", "max_tokens": 60_000, "ignore_eos": True}
HELLO = {"messages": [{"role": "user", "content": "Who ?"}], "max_tokens": 4}
NONSENSE = [b"{", b'{"prompt": [99999]}', b'{"prompt": "a", "beams": 2}', b"[" * 5000, b"\xff\xfe"]


@pytest.fixture
def folder(tmp_path):
    save_tiny_model(tmp_path / "base")
    return tmp_path


def started(server, body=ENDLESS):
    """A stream that has begun."""
    client = server.send(COMPLETIONS, body | {"stream": True})
    assert client.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
    return client


def cancelled(server):
    """How many tokens each cancelled request had got."""
    return [int(count) for count in re.findall(r"cancelled, base, \d+ \+ (\d+) tokens", server.log())]


def answer_of(server, path, body):
    status, reply = server.ask(path, body)
    assert status == 200, reply
    choices = [choice for chunk in (reply if body["stream"] else [reply]) for choice in chunk["choices"]]
    return sorted(choices, key=lambda choice: choice["index"])


def drawn_request(draw):
    text = " ".join(draw.choices(WORDS, k=draw.randint(1, 30)))
    body = {"seed": draw.randrange(1000), "max_tokens": draw.randint(1, 24), "n": draw.choice([1, 1, 2])}
    body |= {"temperature": draw.choice([0, 1]), "top_p": 0.9, "stream": draw.random() < 0.5, "stop": "th"}
    if draw.random() < 0.5:
        return COMPLETIONS, body | {"prompt": text, "logprobs": 1}
    return CHAT, body | {"messages": [{"role": "user", "content": text}], "logprobs": True}


def test_200_clients_do_not_disturb_each_other(folder):
    draw = random.Random(0)
    requests = [drawn_request(draw) for _ in range(120)]
    # The cache is too small for all, so a page that is not given back would soon be missed.
    flags = ["--cache-tokens", 4096, "--client-timeout", 5]
    long = ENDLESS | {"max_tokens": 4000, "logprobs": 20}
    with Server(folder, "base", *flags) as server, ThreadPoolExecutor(200) as pool:
        alone = [answer_of(server, *request) for request in requests]

        def leave(number):
            with started(server, long) if number % 2 else server.send(COMPLETIONS, long) as client:
                if number % 4 == 1:
                    client.recv(4096)

        def stall(number):
            return (
                started(server, long)
                if number % 2
                else server.connect(b"POST /v1/completions HTTP/1.1\r\nHo")
            )

        memory = []
        for done in range(1, 6):
            answers = [pool.submit(answer_of, server, *request) for request in requests[:60]]
            stalled = pool.map(stall, range(8))
            left = pool.map(leave, range(32))
            refusals = pool.map(lambda body: server.ask(COMPLETIONS, body)[0], NONSENSE * 8)
            answers += [pool.submit(answer_of, server, *request) for request in requests[60:]]
            assert [answer.result() for answer in answers] == alone
            assert (set(refusals), set(left)) == ({400}, {None})
            stalled = list(stalled)
            until(lambda done=done: len(cancelled(server)) == 36 * done)
            for client in stalled:
                client.close()
            until(lambda: len(os.listdir(f"/proc/{server.process.pid}/fd")) < 12)
            memory.append(server.status("VmRSS"))
        assert memory[-1] < 1.15 * max(memory[:2]), memory
        assert answer_of(server, COMPLETIONS, {"prompt": [5] * 4096, "max_tokens": 1, "stream": False})


def test_a_client_that_leaves_makes_room_in_the_queue(folder):
    with Server(folder, "base", "--batch-size", 1, "--max-queue", 3) as server:
        assert server.ask(COMPLETIONS, SHORT | {"n": 4})[1]["error"]["param"] == "n"
        server.send(COMPLETIONS, ENDLESS | {"n": 2}).close()
        until(lambda: len(cancelled(server)) == 1)
        with started(server):
            with started(server), started(server):
                status, reply = server.ask(COMPLETIONS, SHORT)
                assert (status, reply["error"]["code"]) == (429, "queue_full")
            until(lambda: len(cancelled(server)) == 3)
            assert cancelled(server)[1:] == [0, 0]
        until(lambda: len(cancelled(server)) == 4)
        assert server.ask(COMPLETIONS, SHORT | {"n": 3})[0] == 200
        assert max(cancelled(server)) < ENDLESS["max_tokens"]


def test_a_client_that_stalls_makes_room_in_the_batch(folder):
    flags = ["--batch-size", 1, "--client-timeout", 2]
    with Server(folder, "base", *flags) as server, started(server, ENDLESS | {"logprobs": 20}):
        assert server.ask(COMPLETIONS, SHORT)[0] == 200
        until(lambda: cancelled(server))
        assert cancelled(server)[0] < ENDLESS["max_tokens"]


def test_sizes_are_limited(folder):
    large = json.dumps(SHORT | {"user": "a" * 3_000_000}).encode()

    def chunked(data):
        return b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data)

    chunks = {"Content_Length": None, "Transfer_Encoding": "chunked"}
    with Server(folder, "base", "--max-request-bytes", 100_000, "--cache-tokens", 512) as server:
        assert server.ask(COMPLETIONS, large)[0] == 413
        assert server.ask(COMPLETIONS, b"", Content_Length=10**12)[0] == 413
        assert server.ask(COMPLETIONS, chunked(large), **chunks)[0] == 413
        assert server.ask(COMPLETIONS, gzip.compress(large), Content_Encoding="gzip")[0] == 413
        assert server.ask(COMPLETIONS, SHORT, **{f"X_{n}": "a" * 100 for n in range(1000)})[0] == 400
        status, reply = server.ask(COMPLETIONS, {"prompt": [5] * 600})
        assert (status, reply["error"]["code"]) == (400, "context_length_exceeded")

        fitting = json.dumps(SHORT | {"user": "a" * 90_000}).encode()
        assert server.ask(COMPLETIONS, chunked(fitting), **chunks)[0] == 200
        assert server.ask(COMPLETIONS, gzip.compress(fitting), Content_Encoding="gzip")[0] == 200


def test_connections_are_limited(folder):
    with Server(folder, "base", "--max-connections", 2) as server:
        with server.connect(), server.connect():
            assert server.ask(COMPLETIONS, SHORT)[0] == 429
        until(lambda: server.ask(COMPLETIONS, SHORT)[0] == 200)


def test_http_as_clients_speak_it(folder):
    with Server(folder, "base") as server:
        body = json.dumps(SHORT | {"user": "a" * 9000}).encode()
        for kind in ["application/x-www-form-urlencoded", "multipart/form-data", None]:
            assert server.ask(COMPLETIONS, body, Content_Type=kind, Accept_Encoding="br, gzip")[0] == 200
        assert server.ask("/v1/models", Range="bytes=0-1")[1]["data"][0]["id"] == "base"
        assert {server.ask(COMPLETIONS, b"", Content_Length=length)[0] for length in [None, -5, "a"]} == {400}
        assert [server.ask(path)[0] for path in ["/health", COMPLETIONS, "/base/config.json"]] == [
            200,
            405,
            404,
        ]
        with server.connect(b"nonsense\r\n\r\n") as client:
            assert "HTTP" in reply_on(client)[1]["error"]["message"]

        body = json.dumps(SHORT | {"stream": True}).encode()
        request = b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        with server.connect() as client:
            for _ in range(10):
                client.sendall(request)
                assert reply_on(client)[0] == 200
        with server.connect(request.replace(b"HTTP/1.1", b"HTTP/1.0")) as client:
            assert b"".join(iter(lambda: client.recv(4096), b"")).endswith(b"data: [DONE]\n\n")


def test_a_key_is_needed_if_it_is_set(folder):
    with Server(folder, "base", key="secret") as server:
        for path, body in [("/v1/models", None), (COMPLETIONS, SHORT), (CHAT, HELLO)]:
            assert [server.ask(path, body, Authorization=key)[0] for key in [None, "Bearer secreT"]] == [
                401
            ] * 2
            assert server.ask(path, body, Authorization="Bearer secret", Host="far.example")[0] == 200
        assert server.ask("/health")[0] == 200
        assert "secret" not in server.log()


def test_without_a_key_only_this_machine_is_served(folder):
    def refusal(*arguments):
        command = [PROGRAM, "serve", "base", *map(str, arguments)]
        result = subprocess.run(
            command, cwd=folder, env=environment_with(), capture_output=True, text=True, timeout=PATIENCE
        )
        assert (result.returncode, result.stdout) == (2, "")
        return result.stderr

    assert "BRAID_API_KEY" in refusal("--host", "0.0.0.0", "--port", 0)
    assert "NAME=DIR" in refusal("--adapter", "base", "--port", 0)
    with Server(folder, "base") as server:
        assert "in use" in refusal("--port", server.port)
        assert server.ask(COMPLETIONS, SHORT, Host="far.example")[0] == 403
        assert server.ask(COMPLETIONS, SHORT, Origin="https://far.example")[0] == 403


def test_a_template_that_never_ends_costs_only_its_request(tmp_path):
    loops = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    template = (
        "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}{% if spin %}" + loops + "{% endif %}"
    )
    save_tiny_model(tmp_path / "base", template=template)
    with Server(tmp_path, "base") as server:
        status, reply = server.ask(CHAT, HELLO | {"chat_template_kwargs": {"spin": True}})
        assert (status, reply["error"]["param"]) == (400, "messages")
        assert server.ask(CHAT, HELLO)[0] == 200


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_running_requests_end(folder, number):
    with Server(folder, "base", "--batch-size", 1) as server, ExitStack() as clients:
        idle = clients.enter_context(server.send("/health"))
        assert reply_on(idle)[0] == 200
        long = ENDLESS | {"max_tokens": 600, "logprobs": 20}
        running, waiting = [clients.enter_context(started(server, long)) for _ in range(2)]
        server.process.send_signal(number)
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionError):
            server.ask("/health")
        for client in [running, waiting]:
            choices = [event["choices"][0] for event in reply_on(client)[1]]
            assert sum(len(choice["logprobs"]["tokens"]) for choice in choices) == 600
        assert server.process.wait(PATIENCE) == 0
