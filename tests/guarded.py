"""A chat route that says what a test tells it to, and a plain client that keeps every byte of an answer."""

import itertools
import json
import random
import urllib.error
import urllib.request
from dataclasses import dataclass

from fake_chat import FakeChat
from fakes import chat


class Dictated(FakeChat):
    """Streams each planned reply in random pieces, and the same one again however it is asked."""

    def __init__(self, service="vllm", **options):
        super().__init__(None, service, **options)
        self._plans, self._numbers = {}, itertools.count()

    def will_say(self, content="", *, finish="stop", **other_fields):
        """Returns the prompt that gets this reply."""
        prompt = f"<{next(self._numbers)}>"
        self._plans[prompt] = content, finish, other_fields
        return prompt

    def _sample(self, body, begun):
        asked = json.dumps(body["messages"])
        content, finish, fields = next((plan for key, plan in self._plans.items() if key in asked), ("Hi", "stop", {}))
        rng, rest = random.Random(body.get("seed", 0)), content.removeprefix(begun)
        deltas = [({name: value}, []) for name, value in fields.items() if name != "tool_calls"]
        for stop in body.get("stop") or ():
            rest = rest.partition(stop)[0]
        while rest:
            if len(deltas) >= body.get("max_tokens", 10_000):
                return deltas, "length"
            size = rng.randint(1, 6)
            piece, rest = rest[:size], rest[size:]
            entry = {"token": piece, "logprob": -0.01}
            deltas.append(({"content": piece}, [entry | {"top_logprobs": [entry]}] if body.get("logprobs") else []))
        if "tool_calls" in fields:
            return [*deltas, ({"tool_calls": fields["tool_calls"]}, [])], "tool_calls"
        return deltas or [({"content": ""}, [])], finish

    @property
    def flags(self):
        return "--url", f"{self.url}/v1/chat/completions"


def call_of(name, **arguments):
    return {"index": 0, "id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


@dataclass
class Answer:
    status: int
    headers: dict
    raw: str

    @property
    def events(self):
        lines = [line.removeprefix("data: ") for line in self.raw.splitlines()]
        return [json.loads(line) for line in lines if line.startswith("{")]

    @property
    def choice(self):
        return [choice for event in self.events for choice in event["choices"]][-1]

    @property
    def text(self):
        """Of a chat, streamed or whole."""
        choices = [choice for event in self.events for choice in event.get("choices", ()) if not choice["index"]]
        return "".join((choice.get("message") or choice["delta"]).get("content") or "" for choice in choices)


def opened(url, body=None, headers=None):
    data = None if body is None else json.dumps(body).encode()
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urllib.request.Request(url, data, headers or {}), timeout=120
        )
    except urllib.error.HTTPError as error:
        return error


def fetch(url, body=None, headers=None):
    with opened(url, body, headers) as response:
        return Answer(response.status, dict(response.headers), response.read().decode())


def ask(url, prompt, headers=None, **fields):
    return fetch(f"{url}/chat/completions", {"messages": chat(prompt)} | fields, headers)
