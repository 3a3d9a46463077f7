"""Runs `braid serve` on tiny models, and talks to it over plain sockets."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

from conftest import PROGRAM
from tiny_models import tiny_model
from tiny_tokenizers import byte_level
from tokenizers import Tokenizer, decoders
from transformers import PreTrainedTokenizerFast

PATIENCE = 120  # seconds; only a failing test waits this long
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
TEMPLATE = (
    "{% for m in messages %}{{ raise_exception('no shouting') if m.content == 'HEY' }}"
    "{{ m.role }}: {{ m.content }}<|end|>{% endfor %}"
    "{{ 'assistant' + (mood or '') + ': ' if add_generation_prompt }}"
)


def tiny_tokenizer(template, special=("<|end|>",), ordinary=()):
    tokenizer = Tokenizer.from_str(byte_level())
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special))
    tokenizer.add_tokens(list(ordinary))
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|endoftext|>", chat_template=template
    )


def save_tiny_model(folder, positions=65536, template=TEMPLATE):
    tokenizer = tiny_tokenizer(template)
    ends = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    model = tiny_model("qwen3", vocab_size=len(tokenizer), max_position_embeddings=positions, **ends)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval(), tokenizer


def environment_with(key=None):
    environment = os.environ | {"OMP_WAIT_POLICY": "passive", "CUDA_VISIBLE_DEVICES": "-1"}
    environment.pop("BRAID_API_KEY", None)
    return environment | ({"BRAID_API_KEY": key} if key else {})


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def reply_on(client):
    """The status and the body's JSON, or for a stream the list of its events."""
    reply = http.client.HTTPResponse(client)
    reply.begin()
    body = reply.read().decode()
    if reply.headers["Content-Type"] != "text/event-stream":
        return reply.status, json.loads(body)
    *events, last = [event.removeprefix("data: ") for event in body.removesuffix("\n\n").split("\n\n")]
    assert last == "[DONE]"
    return reply.status, [json.loads(event) for event in events]


class Server:
    def __init__(self, folder, *arguments, key=None):
        self.log_file = folder / "serve.log"
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [PROGRAM, "serve", *map(str, arguments), "--port", "0"],
                cwd=folder,
                env=environment_with(key),
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        ready = re.fullmatch(r"listening on (http://127\.0\.0\.1:(\d+))\n", self.process.stdout.readline())
        assert ready, self.log()
        self.url, self.port = ready[1], int(ready[2])

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        self.process.send_signal(signal.SIGKILL if error else signal.SIGTERM)
        try:
            assert self.process.wait(PATIENCE) == 0 or error, self.log()
        finally:
            self.process.kill()
            self.process.stdout.close()

    def log(self):
        return self.log_file.read_text()

    def status(self, name):
        return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])

    def connect(self, first_bytes=b""):
        client = socket.socket()
        client.settimeout(PATIENCE)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)  # so that a stall soon shows
        client.connect(("127.0.0.1", self.port))
        client.sendall(first_bytes)
        return client

    def send(self, path, body=None, **headers):
        """Returns the socket, with the reply unread."""
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        fields = {"Host": "localhost", "Content_Length": len(data)} | headers
        lines = [
            f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items() if value is not None
        ]
        return self.connect(
            f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + data
        )

    def ask(self, path, body=None, **headers):
        with self.send(path, body, **headers) as client:
            return reply_on(client)
