"""The engine's own time for 2,000 tokens against 200 under each constraint, and under 10,000 bans against one.

python benchmarks/speed/length.py
"""

import itertools
import json
import re
import time
from functools import partial

from common import record, timed
from free_parts import WORDS, FreeModel, FreeScorer, Reciter

import blackbox_mcts as lib

ROW = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}, "required": ["name"]}
MANY = 2000


def prose(tokens):
    """Short sentences, in bullets and paragraphs."""
    words = itertools.cycle(WORDS)
    line = ["-", *[None] * 8, ".", " Then", *[None] * 7, ".", "\n\n"]
    return [each or next(words) for each in itertools.islice(itertools.cycle(line), tokens - 2)] + [" the", " end"]


def array(tokens):
    rows = [{"name": word.strip(), "age": age} for age, word in enumerate(WORDS[: tokens // 12])]
    return re.findall(r" ?\w+|\W", json.dumps(rows))[: tokens * 2]


CASES = {
    "none": (None, prose),
    "Ban": (lib.Ban(["zeppelin"]), prose),
    "Keywords": (lib.Keywords(["end"]), prose),
    "Forbid": (lib.Forbid(r"\bzeppelins?\b"), prose),
    "LetterCase": (lib.LetterCase("lower"), prose),
    "Regex": (lib.Regex("[^§]+"), prose),
    "StartsWith": (lib.StartsWith("-"), prose),
    "EndsWith": (lib.EndsWith("the end"), prose),
    **{
        f"Count {unit}": (lib.Count(unit, at_least=1, at_most=MANY), prose)
        for unit in ("words", "sentences", "lines", "paragraphs", "bullets")
    },
    "Count matches": (lib.Count(pattern="Then", at_most=MANY), prose),
    "Nth": (lib.Nth("sentence", 2, lib.StartsWith("Then")), prose),
    "per_sentence": (lib.per_sentence(lib.Ban(["zeppelin"])), prose),
    "JsonSchema": (lib.JsonSchema({"type": "array", "items": ROW}), array),
}


def ratio(one, other, turns=10):
    """Of the least times. They take turns, so that a slow spell of the machine meets both."""
    ones, others = zip(*((one(turn), other(turn)) for turn in range(1, 1 + turns)), strict=True)
    return min(ones) / min(others)


def pace(scorer, tokens, turn, **options):
    """Seconds a token. Each turn has another text, since constraints remember some."""
    own = [token.replace(WORDS[0].strip(), "x" * turn) for token in tokens]
    started = time.process_time()
    result = lib.generate([{"role": "user", "content": "Go"}], Reciter(own), scorer, max_tokens=5000, **options)
    assert result.satisfied and len(result.tokens) == len(tokens), result
    return (time.process_time() - started) / len(tokens)


def growth(scorer, text, **options):
    return 10 * ratio(*(partial(pace, scorer, text(size), **options) for size in (2000, 200)))


def steered(model, method, tokens, _):
    options = {"method": method, "max_tokens": tokens, "seed": 0, "clock": time.process_time}
    return timed(lib.generate, "It", model, FreeScorer(), **options)


def main():
    ratios = {name: growth(*case) for name, case in CASES.items()}
    record("2,000 tokens against 200", **ratios, max_sentences=growth(None, prose, max_sentences=MANY // 2))
    phrases = [f"{first}{second} zeppelin" for first in WORDS[:500] for second in WORDS[1:21]]
    bans = lib.Ban(phrases), CASES["Ban"][0]
    record("10,000 phrases against one", ratio=ratio(*(partial(pace, ban, prose(500)) for ban in bans)))
    ratios = {
        method.name: ratio(*(partial(steered, FreeModel(), method, size) for size in (1000, 100)), turns=3)
        for method in (lib.MCTS(), lib.PPLMCTS())
    }
    record("1,000 tokens against 100", **ratios)


if __name__ == "__main__":
    main()
