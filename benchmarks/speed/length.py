"""The engine's own time for 2,000 tokens against 200 under each constraint, and under 10,000 bans against one.

python benchmarks/speed/length.py
"""

import itertools
import json
import re
import time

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


def seconds(scorer, tokens, **options):
    """The least of several, each on another text, since constraints remember some."""

    def one(turn):
        own = [token.replace(WORDS[0].strip(), "x" * turn) for token in tokens]
        started = time.process_time()
        result = lib.generate([{"role": "user", "content": "Go"}], Reciter(own), scorer, max_tokens=5000, **options)
        assert result.satisfied and len(result.tokens) == len(tokens), result
        return time.process_time() - started

    return min(map(one, range(1, 9)))


def main():
    def growth(scorer, text, **options):
        short, long = text(200), text(2000)
        return 10 * seconds(scorer, long, **options) / len(long) / (seconds(scorer, short, **options) / len(short))

    ratios = {name: growth(*case) for name, case in CASES.items()}
    record("2,000 tokens against 200", **ratios, max_sentences=growth(None, prose, max_sentences=MANY // 2))
    phrases = [f"{first}{second} zeppelin" for first in WORDS[:500] for second in WORDS[1:21]]
    record(
        "10,000 phrases against one", ratio=seconds(lib.Ban(phrases), prose(500)) / seconds(CASES["Ban"][0], prose(500))
    )
    model = FreeModel()

    def steered(method, tokens):
        options = {"method": method, "max_tokens": tokens, "seed": 0, "clock": time.process_time}
        return timed(lib.generate, "It", model, FreeScorer(), **options)

    methods = lib.MCTS(), lib.PPLMCTS()
    record("1,000 tokens against 100", **{each.name: steered(each, 1000) / steered(each, 100) for each in methods})


if __name__ == "__main__":
    main()
