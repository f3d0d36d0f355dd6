"""Deterministic models for exact cases."""

import asyncio
import json
import math
import random
import re
from collections import Counter
from pathlib import Path

import pytest

from blackbox_mcts import MCTS, PPLMCTS, Capabilities, LogitProvider, Rerank, Sample, Step, Token, TopTokens
from blackbox_mcts.errors import NoLogprobsError
from blackbox_mcts.provider import by_likelihood, draw

DATA = Path(__file__).parent / "data"
TOY = json.loads((DATA / "authors_toy.json").read_text())
END = Token(b"", eos=True)


def toy_logprobs(text):
    """Twelve words, whose distribution depends on the last word alone."""
    return TOY["next_logprobs"].get((text.split() or [""])[-1], TOY["next_logprobs"]["red"])


def toy_score(text):
    return 1 / (1 + math.exp(-sum(TOY["weights"].get(word, 0) for word in text.split()) / 2))


class Table(LogitProvider):
    """Answers from a function of the text, after a random delay of up to `jitter` seconds."""

    def __init__(self, logprobs=toy_logprobs, jitter=0.0):
        self.logprobs, self.jitter = logprobs, jitter
        self.queries = []
        self.delays = random.Random()

    async def next_tokens(self, query):
        self.queries.append(query)
        await asyncio.sleep(self.delays.random() * self.jitter)
        return TopTokens.from_strings(self.logprobs(query.text))


class Script(LogitProvider):
    """Offers exactly these tokens, one after another, and then the end."""

    def __init__(self, *pieces):
        self.tokens = [Token(piece if isinstance(piece, bytes) else piece.encode()) for piece in pieces]

    async def next_tokens(self, query):
        return TopTokens({[*self.tokens, END][len(query.tokens)]: 0.0})


METHODS = [MCTS(), PPLMCTS(simulations=12, wave=1), PPLMCTS(simulations=12, wave=4), Rerank(pool=6), Sample()]


def method_id(method):
    return f"{method.name}-{getattr(method, 'wave', '')}"


each_method = pytest.mark.parametrize("method", METHODS, ids=method_id)


def pieces(text):
    """Like a tokenizer's: a word with its space, one digit, or a run of marks."""
    return re.findall(r"</?think>| ?[^\W\d_]{1,7}|\d|\s+| ?(?:(?!</?think>)[^\w\s]){1,3}|.", text, re.DOTALL)


class Says(LogitProvider):
    """Says one of `replies`, by their weights. A reply is a text, or a tuple of tokens. Anything else ends at once."""

    def __init__(self, replies, *, streams=True, continues=True, jitter=0.0, logprobs=True):
        self._has_logprobs = logprobs
        replies = {replies: 1.0} if isinstance(replies, str | tuple) else replies
        self._next = {}
        for reply, weight in replies.items():
            tokens = pieces(reply) if isinstance(reply, str) else reply
            for at, token in enumerate([*tokens, ""]):
                self._next.setdefault("".join(tokens[:at]), Counter())[token] += weight
        self._streams, self._continues, self._jitter = streams, continues, jitter
        self.requests, self.lengths = [], []

    async def capabilities(self, meter):
        return Capabilities(samples=self._streams, continues=self._continues, identity="says")

    async def next_tokens(self, query):
        if not self._has_logprobs:
            raise NoLogprobsError("it gives no log-probabilities")
        self.requests.append(query)
        return self._top(query.tokens)

    async def stream(self, query, how):
        self.requests.append(query)
        self.lengths.append(how.length)
        rng, tokens = random.Random(how.seed), list(query.tokens)
        for _ in range(how.length):
            if self._jitter:
                await asyncio.sleep(random.random() * self._jitter)
            top = self._top(tokens)
            ranked = by_likelihood(top.logprobs)
            token, logprob = ranked[draw([value for _, value in ranked], rng, how.temperature, how.top_p)]
            tokens.append(token)
            yield Step(token, logprob=logprob, top=top) if self._has_logprobs else Step(token)
            if token.eos:
                return

    def _top(self, tokens):
        weights = self._next.get(b"".join(token.data for token in tokens).decode(), Counter({"": 1}))
        return TopTokens.from_strings({token: math.log(weight / weights.total()) for token, weight in weights.items()})


class Listens(Says):
    """Says `before` until its prompt holds `cue`, and `after` from then on."""

    def __init__(self, before, cue, after, **options):
        super().__init__(before, **options)
        self._cue, self._before, self._after = cue, self._next, Says(after)._next

    def stream(self, query, how):
        self._next = self._after if self._cue in json.dumps(query.prompt) else self._before
        return super().stream(query, how)


ENDPOINTS = {
    "continues": {},
    "no top lists": {"logprobs": False},
    "whole replies": {"continues": False},
    "neither": {"continues": False, "logprobs": False},
}
each_endpoint = pytest.mark.parametrize("endpoint", ENDPOINTS.values(), ids=ENDPOINTS)


def chat(text="Go on."):
    return [{"role": "user", "content": text}]
