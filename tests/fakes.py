"""Deterministic models for exact cases."""

import asyncio
import json
import math
import random
from pathlib import Path

import pytest

from blackbox_mcts import MCTS, PPLMCTS, LogitProvider, Rerank, Sample, Token, TopTokens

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
