"""Seeded runs of the tuned parts of the search: placing what is missing, stepping and widening.

Their texts and bills are stored, so that a change to them is never an accident. To store new ones, run this file.
"""

import json
import math
import random
import re

from blackbox_mcts import (
    MCTS,
    PPLMCTS,
    Ban,
    Capabilities,
    Count,
    EndsWith,
    Keywords,
    LogitProvider,
    Nth,
    Regex,
    Rerank,
    StartsWith,
    Step,
    TopTokens,
    generate,
    per_sentence,
)
from blackbox_mcts.provider import by_likelihood, draw
from fakes import DATA, chat

FILE = DATA / "traces.json"
NAMES = [" Ann", " Bob", " Dee", " Eli"]
WORDS = [
    " likes",
    " paints",
    " sells",
    " the",
    " a",
    " to",
    " old",
    " boats",
    " hats",
    " green",
    " trees",
    " lamp",
    " bad",
    " today",
    " slowly",
]


class Rambler(LogitProvider):
    """Writes about five sentences. Each top list is drawn at random from the last two words."""

    async def capabilities(self, meter):
        return Capabilities(identity="rambler")

    async def next_tokens(self, query):
        return self._top(query.text.rpartition("assistant:")[2])

    async def stream(self, query, how):
        rng, text = random.Random(how.seed), query.text.rpartition("assistant:")[2]
        for _ in range(how.length):
            top = self._top(text)
            ranked = by_likelihood(top.logprobs)
            token, logprob = ranked[draw([value for _, value in ranked], rng, how.temperature, how.top_p)]
            yield Step(token, logprob=logprob, top=top)
            if token.eos:
                return
            text += token.text

    def _top(self, text):
        begun = re.split(r"[.?\n]", text)[-1].split()
        rng = random.Random(" ".join(text.split()[-2:]))
        weights = {word: rng.random() ** 3 for word in (rng.sample(WORDS, 8) if begun else NAMES)}
        if len(begun) > 3:
            weights["."] = len(begun) - 3
        if not begun and text.count(".") > 2:
            weights[""] = 0.3 * (text.count(".") - 2) ** 2
        total = sum(weights.values())
        return TopTokens.from_strings({word: math.log(weight / total) for word, weight in weights.items()})


def good(text):
    return 0.1 if " bad" in text else 0.9


def lamps(text):
    return 1 - 0.7 ** text.count("lamp")


CASES = {
    "keywords": (Keywords(["zeppelin", "hats", "picnic basket"]), None),
    "paragraphs": (Count("paragraphs", at_least=3), None),
    "bullets": (Count("bullets", at_least=3), None),
    "placeholders": (Count(pattern=r"\[.+?\]", at_least=2), None),
    "words": (Count("words", at_least=45), None),
    "edges": (StartsWith("Dear all,") * EndsWith("Any questions?"), None),
    "nth": (Nth("paragraphs", 2, StartsWith("However,")), None),
    "ban": (Ban(["old", "green trees"]), None),
    "pattern": (Regex(r"[A-Za-z ]+, [a-z ]+\."), None),
    "sentences": (per_sentence(good), None),
    "steps": (good, MCTS(step="sentence")),
    "widening": (lamps * Keywords(["zeppelin"]) * Ban(["old"]), MCTS(effort="low")),
    "rerank": (lamps * Ban(["old"]), Rerank(pool=4)),
    "token search": (lamps * Keywords(["zeppelin"]) * Ban(["old"]), PPLMCTS(simulations=6)),
}


def trace(name):
    scorer, method = CASES[name]
    length = 20 if name in ("widening", "token search") else 90
    results = [generate(chat(), Rambler(), scorer, method=method, max_tokens=length, seed=seed) for seed in range(4)]
    return [[result.text, result.usage.requests, result.usage.generated_tokens] for result in results]


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(trace(name))}" for name in CASES)
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
